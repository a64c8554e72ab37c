"""Flags as projects and distributions write them, sorted for the compilers that we run."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pretend import extension

from rocmbuild.errors import Findings
from rocmbuild.user_flags import sort_flags

FAST = "-fgpu-flush-denormals-to-zero -fno-hip-fp32-correctly-rounded-divide-sqrt -fcuda-approx-transcendentals"


def sort(device=(), platform="rocm", environment=None, **fields):
    findings = Findings()
    flags = tuple(shlex.split(device) if isinstance(device, str) else device)
    return sort_flags(extension(device_flags=flags, **fields), platform, environment or {}, findings), findings


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("--use_fast_math", FAST),
        ("-use_fast_math", FAST),
        ("--ftz true -fmad=false", "-fgpu-flush-denormals-to-zero -ffp-contract=off"),
        ("-U__CUDA_NO_HALF_OPERATORS__ -DWITH_CUDA", "-U__HIP_NO_HALF_OPERATORS__ -DWITH_CUDA"),
        ("--default-stream per-thread", "-fgpu-default-stream=per-thread"),
        ("--expt-relaxed-constexpr --expt-extended-lambda -lineinfo -G -O3", "-O3"),
        ("--threads 4 -t 2 --threads=4 -t4 -O2", "-O2"),
        ("-Xptxas -v --ptxas-options=-O3,-v -Xptxas=-v -Xcudafe --diag_suppress=186 -w", "-w"),
        ("-maxrregcount 64 --maxrregcount=64 -diag-suppress 177,550 -ccbin g++ -Xfatbin -compress-all", ""),
        ("-Werror all-warnings -Werror=cross-execution-space-call --Werror reorder -Wno-deprecated-gpu-targets", ""),
        ("--dependency-output a.d --generate-dependencies-with-compile -MD -MF b.d -c -x cu", ""),
        ("-gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 -arch=sm_70 -arch native", ""),
        ("--offload-arch=native --offload-arch=gfx90a,gfx942 --offload-arch= --amdgpu-target=gfx906", ""),
        ("-parallel-jobs=4 --rocm-path=/opt/rocm-5 -mno-wavefrontsize64 -Xarch_gfx1100 -mwavefrontsize64", ""),
        ("-Xcompiler -fPIC", "-fPIC"),
        ("-Xcompiler=-Wall,-march=native", "-Wall -Xarch_host -march=native"),
        (["--compiler-options", "'-fvisibility=hidden'"], "-Xarch_host -fvisibility=hidden"),
        (["-Xcompiler", "-mavx2 -Wno-psabi"], "-Xarch_host -mavx2 -Wno-psabi"),
        ("-Xcompiler -fno-gnu-unique -Xcompiler /MD -Xcompiler -fopenmp", ""),
        ("-march=native -D_GLIBCXX_ASSERTIONS", "-Xarch_host -march=native -Xarch_host -D_GLIBCXX_ASSERTIONS"),
        (
            "--std c++17 --std=c++20 -D A=1 --define-macro=B --pre-include a.h",
            "-std=c++17 -std=c++20 -DA=1 -DB -include a.h",
        ),
        ("-isystem /usr/include -I/usr/include/ -isystem/usr/include -isystem /opt/x", "-isystem /opt/x"),
        (["-mllvm -amdgpu-early-inline-all=true", "-O3 -g", " "], "-mllvm -amdgpu-early-inline-all=true -O3 -g"),
        (["-Xcompiler -fPIC -O2", "--threads 4 -g"], "-fPIC -O2 -g"),
        (["-I/my dir", "-DTEXT=a -b", "-include /my dir/a.h"], "'-I/my dir' '-DTEXT=a -b' -include '/my dir/a.h'"),
    ],
)
def test_nvcc_options_are_translated_or_dropped_with_their_values(written, expected):
    result, findings = sort(written)
    assert (list(result.device_flags), findings.problems) == (shlex.split(expected), [])


def test_clangs_own_options_pass_untouched_and_unremarked():
    flags = "-O3 -mllvm -lsr-drop-solution=1 -Xclang -lineinfo -ffast-math -Werror -Wall -U__HIP_NO_HALF_OPERATORS__ -g"
    result, findings = sort(flags)
    assert (result.device_flags, findings.notes) == (tuple(flags.split()), [])


def test_each_change_is_reported():
    _, findings = sort("--use_fast_math -lineinfo --threads 4 -arch sm_80 -Xcompiler -fPIC")
    assert sorted(findings.notes) == [
        "demo._C: flags dropped, as only nvcc has them: -lineinfo, --threads 4",
        "demo._C: flags removed, because the `targets` setting chooses the GPUs: -arch sm_80",
        f"demo._C: flags translated: --use_fast_math to {FAST}",
        "demo._C: flags unwrapped: -Xcompiler -fPIC",
    ]


@pytest.mark.parametrize("written", ["-fgpu-rdc", "-rdc=true", "-rdc true", "-dc", "-fno-gpu-rdc -fgpu-rdc"])
def test_relocatable_code_reaches_compile_and_link_unopposed(written):
    result, _ = sort(written, link_flags=("-fno-gpu-rdc",))
    assert result.device_flags == result.link_flags == ("-fgpu-rdc",)
    assert sort(written, "cuda")[0].device_flags == ("-rdc=true",)


def test_link_options_move_to_the_link():
    result, _ = sort("-lm -L /a -Xlinker -z,now -Xcompiler -Wl,-O1", host_flags=("-lz", "--offload-arch=gfx90a", "-O2"))
    assert (result.device_flags, result.host_flags) == ((), ("-O2",))
    assert result.link_flags == ("-lz", "-lm", "-L/a", "-Wl,-z,now", "-Wl,-O1")


@pytest.mark.parametrize("written", ["-O3 -Xcompiler", "--dependency-output", "-mllvm"])
def test_an_option_without_its_value_is_refused(written):
    (problem,) = sort(written)[1].problems
    assert problem.what == f"{written.split()[-1]} needs a value, but is the last of the device flags of demo._C"


FEDORA = {
    "CXXFLAGS": "-O2 -flto=auto -ffat-lto-objects -g -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3 "
    "-Wp,-D_GLIBCXX_ASSERTIONS -specs=/usr/lib/rpm/cc1 -fcf-protection -march=x86-64 -std=c++14",
    "CPPFLAGS": "-I'/my env/include' -isystem /usr/include",
    "CFLAGS": "-Wstrict-prototypes",
    "LDFLAGS": "-Wl,-z,relro -flto=auto",
}


def test_a_distributions_flags_are_kept_for_host_code_and_off_the_device_pass():
    result, _ = sort(environment=FEDORA, host_flags=("-O3",))
    hardening = ["-g", "-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=3", "-D_GLIBCXX_ASSERTIONS"]
    cpu = ["-fcf-protection", "-march=x86-64"]
    assert result.host_flags == ("-I/my env/include", "-O2", *hardening, "-specs=/usr/lib/rpm/cc1", *cpu, "-O3")
    assert result.device_flags == ("-I/my env/include", *(w for flag in hardening + cpu for w in ("-Xarch_host", flag)))
    assert result.link_flags == ("-Wl,-z,relro",)


@pytest.mark.parametrize("platform", ["rocm", "cuda"])
@pytest.mark.parametrize("variable", ["CPPFLAGS", "CXXFLAGS"])
def test_inherited_macros_reach_kernels_too(platform, variable):
    result, _ = sort(platform=platform, environment={variable: "-DTILE=256 -U OLD -Wp,-DNEW"})
    assert result.device_flags == ("-DTILE=256", "-UOLD", "-DNEW")


def test_macros_for_the_host_compiler_reach_both_passes_unless_a_gpu_cannot_have_them():
    result, _ = sort("-Xcompiler -DTILE=128,-UOLD,-D_FORTIFY_SOURCE=2")
    assert result.device_flags == ("-DTILE=128", "-UOLD", "-Xarch_host", "-D_FORTIFY_SOURCE=2")


def test_a_c_extension_takes_cflags():
    result, _ = sort(platform=None, environment=FEDORA, sources=["a.c"])
    assert result.host_flags == ("-I/my env/include", "-Wstrict-prototypes")


def test_hipccs_variables_are_honoured():
    variables = {"HIPCC_COMPILE_FLAGS_APPEND": "-g --offload-arch=gfx90a", "HIPCC_LINK_FLAGS_APPEND": "-lz"}
    result, _ = sort("-O2", environment=variables)
    assert (result.device_flags, result.link_flags) == (("-O2", "-g"), ("-lz",))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (
            "--use_fast_math -lineinfo --threads 4 -Xcompiler -fPIC -ftz=true -maxrregcount=64 -Werror reorder",
            None,
        ),
        ("-gencode arch=compute_80,code=sm_80 --offload-arch=gfx942 -O3", "-O3"),
        ("-mllvm -amdgpu-x=1 -munsafe-fp-atomics -fno-gpu-rdc -Rpass=x -DA", "-DA"),
        ("-ffast-math -fgpu-flush-denormals-to-zero", "--use_fast_math --ftz=true"),
        (
            "-Wall -Xarch_host -mavx2 -fvisibility=hidden",
            "-Xcompiler -Wall -Xcompiler -mavx2 -Xcompiler -fvisibility=hidden",
        ),
    ],
)
def test_on_cuda_the_translation_runs_the_other_way(written, expected):
    assert sort(written, "cuda")[0].device_flags == tuple((expected or written).split())


PIECES = [
    "-Xcompiler",
    "-D",
    "-t",
    "-gencode",
    "-rdc",
    "-Werror",
    "-Xarch_host",
    "-O3",
    "=",
    ",",
    " ",
    "'",
    "true",
    "-",
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=5), st.sampled_from(["rocm", "cuda"])
)
def test_any_flags_are_sorted_or_refused_and_leave_no_empty_option(flags, platform):
    result, findings = sort(flags, platform, {"CXXFLAGS": " ".join(flags)})
    assert findings.problems or all(isinstance(word, str) and word for word in result.device_flags)
