"""Turn device flags, written for nvcc or hipcc, into clang's."""

from __future__ import annotations

import re

from rocmbuild.user_flags.options import Option, names, unwrap
from rocmbuild.user_flags.sorting import MANAGED, Sorted

_FLUSH = "-fgpu-flush-denormals-to-zero"
_QUICK_DIVISION = "-fno-hip-fp32-correctly-rounded-divide-sqrt"
_TRANSLATIONS = {
    # Not -ffast-math: that also assumes away infinities, which nvcc keeps and every softmax uses.
    ("use_fast_math", None): (_FLUSH, _QUICK_DIVISION, "-fcuda-approx-transcendentals"),
    ("ftz", "true"): (_FLUSH,),
    ("ftz", "false"): ("-fno-gpu-flush-denormals-to-zero",),
    ("prec-div", "true"): ("-fhip-fp32-correctly-rounded-divide-sqrt",),
    ("prec-sqrt", "true"): ("-fhip-fp32-correctly-rounded-divide-sqrt",),
    ("fmad", "false"): ("-ffp-contract=off",),
    ("rdc", "true"): ("-fgpu-rdc",),
    ("dc", None): ("-fgpu-rdc",),
    ("device-c", None): ("-fgpu-rdc",),
    ("default-stream", "per-thread"): ("-fgpu-default-stream=per-thread",),
    ("debug", None): ("-g",),
    ("disable-warnings", None): ("-w",),
    ("no-exceptions", None): ("-fno-exceptions",),
    ("noeh", None): ("-fno-exceptions",),
}
_NVCC_ONLY = names("""
    expt-relaxed-constexpr expt-extended-lambda extended-lambda lineinfo generate-line-info G device-debug Xptxas
    Xnvlink Xarchive Xcudafe Xfatbin Xcicc t ccbin arbin allow-unsupported-compiler maxrregcount ftz prec-div prec-sqrt
    fmad rdc dw device-w dlink device-link nodlink no-device-link default-stream cudart cudadevrt dopt dlto lto
    dlink-time-opt gen-opt-lto split-compile split-compile-extended diag-suppress diag-error diag-warn keep keep-dir
    compress-mode no-compress time opt-info Ofc hls aug-hls augment-host-linker-script jtd brief-diag e m odir ldir
    target-dir static-global-template-stub device-entity-has-hidden-visibility device-stack-protector sanitize
    fdevice-time-trace fdevice-syntax-only extra-device-vectorization restrict res-usage resource-usage src-in-ptx
    source-in-ptx keep-device-functions display-error-number err-no no-display-error-number no-err-no use-local-env
    forward-unknown-to-host-compiler forward-unknown-to-host-linker forward-unknown-opts objtemp objdir-as-tempdir
    no-host-device-initializer-list nohdinitlist no-host-device-move-forward nohdmoveforward ewp no-align-double
    extensible-whole-program Wno-deprecated-gpu-targets Wdefault-stream-launch Wmissing-launch-bounds jobserver
    Wext-lambda-captures-this relocatable-ptx reloc-ptx dont-use-profile noprof force-cl-env-setup profile
""")
_MANAGED = re.compile(
    r"--?parallel-jobs=.*|--offload-jobs=.*|--hipcc-.*|--hip-link|-m(no-)?wavefrontsize(32|64)"
    r"|--(rocm|hip)-device-lib-path=.*"
)
# These make the C and C++ libraries call functions that a GPU does not have.
CPU_ONLY_MACRO = re.compile(
    r"-[DU]_(GLIBCXX_(ASSERTIONS|DEBUG\w*)|FORTIFY_SOURCE|LIBCPP_(HARDENING_MODE|ENABLE_\w+))(=.*)?"
)
_CPU_ONLY = re.compile(
    r"-m(arch|tune|fpmath|cmodel|tls-dialect|branch-protection)=.*|-m(no-)?(avx|sse|ssse|fma|f16c|bmi|amx|popcnt).*"
    r"|-m(no-)?omit-leaf-frame-pointer|-fcf-protection.*|-fstack-(protector.*|clash-protection)"
    rf"|{CPU_ONLY_MACRO.pattern}"
)
_GCC_ONLY = re.compile(
    r"-specs=.*|--param.*|-fno-gnu-unique|-f(no-)?(var-tracking.*|ipa-.*|tree-(?!vectorize).*|fat-lto-objects|openmp)"
    r"|-fuse-linker-plugin|-flto.*|-fabi-.*|-fconcepts.*|-f(no-)?ext-numeric-literals|-fcompare-debug.*|/.*"
)
_BOTH_PASSES = re.compile(r"-std=.*|-W.*|-w|-fPIC|-fpic|-pthread|-pipe|-[DU].*", re.DOTALL)


def add_device_flags(flags: list[str], where: str, result: Sorted) -> None:
    for option in result.options(flags, where):
        key = option.name.lstrip("-")
        if option.name == "-Xcompiler":
            for inner in result.options(unwrap(option.value or ""), where):
                add_to_host_pass(inner, result)
            result.record("unwrapped", option)
        elif words := _TRANSLATIONS.get((key, option.value)):
            result.translate(option, *words)
        elif option.name in ("-D", "-U") and (option.value or "").startswith("__CUDA_NO_"):
            # These switch the operators of the 16-bit types, and HIP has the same switches.
            result.translate(option, clang_words(option)[0].replace("CUDA", "HIP", 1))
        elif option.name == "-optf":
            result.findings.refuse(f"{where} has {option}, a file of nvcc options", "list those options in its place")
        elif (key in _NVCC_ONLY and option.name != key) or (key == "Werror" and option.value):
            result.record("dropped, as only nvcc has them", option)
        elif _MANAGED.fullmatch(option.name) or (_MANAGED.fullmatch(option.value or "") and key.startswith("Xarch_")):
            result.record(MANAGED, option)
        elif _CPU_ONLY.fullmatch("".join(clang_words(option))):
            add_to_host_pass(option, result)
        else:
            result.device += clang_words(option)


def add_to_host_pass(option: Option, result: Sorted) -> None:
    """Apply a host compiler's option to the CPU half of a HIP file."""
    words = clang_words(option)
    if _GCC_ONLY.fullmatch(words[0]):
        result.record("kept from HIP files, as they are for another host compiler", option)
    elif CPU_ONLY_MACRO.fullmatch(words[0]):
        result.device += ["-Xarch_host", *words]
    elif len(words) > 1 or option.name == "-I" or _BOTH_PASSES.fullmatch(words[0]):
        result.device += words  # both passes must parse the same program
    else:
        result.device += ["-Xarch_host", *words]


def clang_words(option: Option) -> tuple[str, ...]:
    """nvcc also has long names for the options that it shares with clang, and takes values after a space."""
    name, value = option.name, option.value
    if value is None:
        return (name[1:] if name.startswith("--W") or name == "--m64" else name,)
    if name in ("-D", "-U", "-I", "-O"):
        return (name + value,)
    if name in ("-std", "-ftemplate-depth", "-ftemplate-backtrace-limit"):
        return (f"{name}={value}",)
    return (name, value)
