"""ROCm wherever it lives, and what is said when it is partial, too old or lacks a host compiler."""

import pytest
from pretend import LAYOUTS, extension

from rocmbuild.probes.packages import host_fix, rocm_fix

TARGET = {"ROCMBUILD_TARGETS": "gfx942"}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_found_with_nothing_set(bare, name):
    root, row = bare.rocm(name), LAYOUTS[name]
    outcome = bare.fit(**TARGET)
    rocm = outcome.machine.rocm
    assert (outcome.targets, outcome.warnings) == (["gfx942"], "")
    assert (rocm.root.resolve(), rocm.kind) == (root, row["kind"])
    assert rocm.hip_version == tuple(map(int, row["hip"].split(".")))
    assert rocm.clang.resolve() == root / row["clang"] / "clang++"
    assert rocm.runtime.resolve().match(row["runtime"].replace("MULTIARCH", "*"))
    assert rocm.bitcode_dir.resolve().match(row["bitcode"].replace("MULTIARCH", "*"))
    assert len(outcome.machine.rocm_installs) == 1


def test_with_no_rocm_each_place_tried_is_listed(bare):
    refusal = bare.fit(**TARGET).refusal
    for place in ("ROCM_PATH", "_rocm_sdk_devel", "hipcc", str(bare.root / "opt/rocm"), str(bare.root / "usr")):
        assert place in refusal
    assert "ROCM_PATH=" in refusal.splitlines()[-1]


@pytest.mark.parametrize("variable", ["ROCMBUILD_ROCM_PATH", "ROCM_PATH", "ROCM_HOME", "HIP_PATH"])
@pytest.mark.parametrize("suffix", ["", "/", "/bin", "/bin/hipcc", "/hip", "/lib/llvm/bin"])
def test_a_tarball_is_used_however_it_is_named(box, variable, suffix):
    root = box.rocm(root="home/me/my rocm")
    box.program(root / "bin/hipcc", "")
    box.write(root / "hip/include/hip/hip_runtime.h")
    assert box.detect(**{variable: f"{root}{suffix}"}).rocm.root == root


def test_a_tarball_is_found_through_a_link_on_path(box):
    root = box.rocm(root="home/me/rocm")
    (box.root / "usr/bin/hipcc").symlink_to(box.program(root / "bin/hipcc", ""))
    assert box.detect().rocm.root == root


@pytest.mark.parametrize(("path", "reason"), [("opt/gone", "does not exist"), ("etc", "holds no ROCm")])
def test_a_wrong_choice_is_refused_and_never_replaced(box, path, reason):
    refusal = box.fit(HIP_PATH=str(box.root / path), **TARGET).refusal
    assert f"HIP_PATH is '{box.root / path}', which {reason}" in refusal
    assert refusal.endswith(f"HIP_PATH='{box.root}/opt/rocm'")


def test_an_incomplete_choice_is_not_completed_from_another_install(box):
    root = box.rocm(root="home/rocm", without=["bitcode"])
    outcome = box.fit(ROCM_PATH=str(root), **TARGET)
    assert outcome.machine.rocm is None
    assert "add rocm-device-libs" in outcome.refusal
    assert f"or use {box.root}/opt/rocm (HIP 6.4.43483)" in outcome.refusal


def test_the_pip_sdk_uses_its_development_tree(box):
    box.rocm("pip-core")
    devel = box.rocm("pip-devel")
    box.program("venv/bin/hipcc", "exit 9")
    assert box.detect(PATH=str(box.root / "venv/bin")).rocm.root == devel
    assert box.detect(ROCM_PATH=str(box.root / "venv")).rocm.root == devel


def test_the_pip_sdk_of_another_environment_is_found_through_its_launcher(bare):
    devel = bare.rocm("pip-devel", root="sdk/lib/python3.12/site-packages/_rocm_sdk_devel")
    assert bare.detect(PATH=str(bare.program("sdk/bin/hipcc", "exit 9").parent)).rocm.root == devel


def test_a_packed_pip_sdk_names_the_command_that_unpacks_it(box):
    box.rocm("pip-core")
    box.write(box.site / "rocm_sdk_devel/_devel.tar")
    assert "run: rocm-sdk init" in box.fit(**TARGET).refusal


def test_distribution_headers_beside_a_vendor_install(box):
    usr = box.rocm("debian")
    box.program("usr/bin/hipcc", "")
    outcome = box.fit(**TARGET)
    rocm = outcome.machine.rocm
    assert all(
        p.is_relative_to(box.root / "opt") for p in (rocm.clang, rocm.include_dir, rocm.runtime, rocm.bitcode_dir)
    )
    assert f"other HIP headers in {usr} (HIP 7.2.53211)" in outcome.warnings
    chosen = box.fit(ROCM_PATH=str(usr), **TARGET)
    assert chosen.machine.rocm.root == usr
    assert f"{box.root}/opt/rocm" in chosen.warnings


def test_side_by_side_installs_follow_torch_and_else_the_newest(bare):
    roots = {hip: bare.rocm(root=f"opt/rocm-{hip}.0", hip=f"{hip}.1") for hip in ("6.4", "7.2", "7.12")}
    assert bare.detect().rocm.root == roots["7.12"]
    for theirs, expected in (("6.2", "6.4"), ("7.2", "7.2"), ("7.0", "7.12")):
        bare.torch(hip=f"{theirs}.5")
        assert bare.detect().rocm.root == roots[expected]


def test_a_runtime_only_or_crashing_install_yields_to_a_whole_one(bare):
    bare.rocm(without=["headers", "clang", "bitcode"])
    bare.program(bare.rocm(root="opt/rocm-6.3.0") / "lib/llvm/bin/clang++", "kill -SEGV $$")
    assert "crashed (Segmentation fault)" in bare.fit(**TARGET).refusal
    usr = bare.rocm("debian")
    assert bare.detect().rocm.root == usr


def test_among_a_distributions_llvms_the_one_with_bitcode_is_taken(bare):
    usr = bare.rocm("debian")
    bare.clang("usr/lib/llvm-23/bin")
    bare.clang("usr/bin")
    assert bare.detect().rocm.clang == usr / "lib/llvm-22/bin/clang++"
    bare.write("usr/lib/llvm-23/lib/clang/23/amdgcn/bitcode/ocml.bc")
    bare.program("usr/bin/hipcc", "# lib/llvm-22/bin")
    assert bare.detect().rocm.bitcode_dir == usr / "lib/llvm-22/lib/clang/22/amdgcn/bitcode"


def test_nix_names_its_parts_in_a_wrapper(bare):
    root = bare.rocm(root="nix/store/aaa-clr-6.4.1", without=["clang", "bitcode"])
    clang, bitcode = bare.clang("nix/store/bbb-llvm/bin"), bare.write("nix/store/ccc-libs/amdgcn/bitcode/ocml.bc")
    bare.program(
        root / "bin/hipcc", f"export HIP_CLANG_PATH='{clang.parent}'\nexport DEVICE_LIB_PATH='{bitcode.parent}'"
    )
    rocm = bare.detect(PATH=str(root / "bin")).rocm
    assert (rocm.kind, rocm.clang, rocm.bitcode_dir) == ("nix", clang, bitcode.parent)


def test_a_compiler_kept_elsewhere_is_found_by_asking_the_installs_hipcc(bare):
    root = bare.rocm(without=["clang"])
    clang = bare.clang("spack/llvm-amdgpu/bin")
    bare.printing(root / "bin/hipcc", f"HIP version: 6.4.43483-0\nInstalledDir: {clang.parent}")
    assert bare.detect().rocm.clang == clang


def test_usr_under_another_name_is_still_usr(bare):
    usr = bare.rocm("debian")
    (bare.root / "opt").mkdir()
    (bare.root / "opt/rocm").symlink_to(usr)
    assert bare.detect(ROCM_PATH=str(bare.root / "opt/rocm")).rocm.root == usr
    (bare.root / "farm").mkdir()
    for name in ("include", "lib"):
        (bare.root / "farm" / name).symlink_to(usr / name)
    assert bare.detect(ROCM_PATH=str(bare.root / "farm")).rocm.include_dir == usr / "include"


def test_a_tree_of_links_has_the_compiler_of_the_hipcc_that_it_links_to(bare):
    real, view = bare.rocm("debian"), bare.rocm(root="view", without=["clang", "bitcode"])
    (view / "bin").mkdir()
    (view / "bin/hipcc").symlink_to(bare.program("usr/bin/hipcc", "exit 1"))
    assert bare.detect(ROCM_PATH=str(view)).rocm.clang == real / "lib/llvm-22/bin/clang++"


def test_stale_variables_do_not_mix_installs(box):
    other = box.rocm(root="old")
    rocm = box.detect(HIP_CLANG_PATH=f"{other}/lib/llvm/bin", HIP_DEVICE_LIB_PATH=f"{other}/amdgcn/bitcode").rocm
    assert rocm.clang.is_relative_to(rocm.root)
    assert rocm.bitcode_dir.is_relative_to(rocm.root)


@pytest.mark.parametrize(
    ("distribution", "layout", "without", "fix"),
    [
        (("ubuntu", "debian"), "amd", ["bitcode"], "sudo apt install rocm-device-libs"),
        (("debian",), "debian", ["bitcode"], "sudo apt install rocm-device-libs-22"),
        (("debian",), "amd", ["headers", "clang"], "sudo apt install rocm-llvm hip-dev"),
        (("rocky", "rhel centos fedora"), "amd", ["headers"], "sudo dnf install hip-devel"),
        (("fedora",), "fedora", ["headers"], "sudo dnf install rocm-hip-devel"),
        (("manjaro", "arch"), "arch", ["bitcode"], "sudo pacman -S rocm-device-libs"),
        (("debian",), "conda", ["bitcode"], "conda install -c conda-forge rocm-device-libs"),
    ],
)
def test_missing_parts_come_with_the_package_for_this_install(bare, distribution, layout, without, fix):
    bare.distribution(*distribution)
    bare.rocm(layout, without=without)
    (problem,) = bare.fit(**TARGET).findings.problems
    assert problem.fix == fix


@pytest.mark.parametrize(
    ("kind", "distribution", "fix"),
    [
        ("amd", "debian", "sudo apt install rocthrust-dev rocprim-dev"),
        ("amd", "suse", "sudo zypper install rocthrust-devel rocprim-devel"),
        ("distribution", "debian", "sudo apt install librocthrust-dev librocprim-dev"),
        ("distribution", "fedora", "sudo dnf install rocthrust-devel rocprim-devel"),
        ("amd", "arch", "sudo pacman -S rocthrust rocprim"),
        ("other", "debian", "add rocthrust, rocprim (with development files) to this ROCm install"),
    ],
)
def test_library_packages(kind, distribution, fix):
    assert rocm_fix(["thrust", "rocprim"], kind, distribution) == fix


def test_host_packages():
    assert host_fix("libstdcxx", "debian", "14") == "sudo apt install libstdc++-14-dev"
    assert host_fix("libstdcxx", "", "14") == "install your distribution's equivalent of libstdc++-14-dev"


def test_too_old_a_hip_is_refused_by_its_version(bare):
    bare.rocm(hip="5.2.21153")
    assert "HIP 5.2.21153" in bare.fit(**TARGET).refusal
    assert "too old: rocmbuild needs HIP 5.7" in bare.fit(**TARGET).refusal


def test_the_version_has_fallbacks_and_an_unreadable_one_is_never_too_old(bare):
    root = bare.rocm(without=["version"])
    refusal = bare.fit(**TARGET).refusal
    assert "cannot read the HIP version" in refusal
    assert "include/hip/hip_version.h, share/hip/version" in refusal
    assert "too old" not in refusal
    bare.printing(root / "bin/hipcc", "warning: 1.0\nHIP version: 7.1.25421-32f9fa6ca5\nAMD clang version 20.0.0git")
    assert bare.detect().rocm.hip_version == (7, 1, 25421)
    bare.write(root / "share/hip/version", "# c\nHIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=12\nHIP_VERSION_PATCH=3\n")
    assert bare.detect().rocm.hip_version == (7, 12, 3)


def test_a_half_installed_gcc_is_passed_over(bare):
    gcc = {n: bare.root / f"usr/lib/gcc/x86_64-linux-gnu/{n}" for n in (9, 12, 13)}
    lines = [f"Found candidate GCC installation: {path}" for path in gcc.values()]
    bare.rocm(banner="\n".join([*lines, f"Selected GCC installation: {gcc[13]}"]))
    assert bare.detect().rocm.gcc_dir is None
    for version in (9, 12):
        bare.write(f"usr/include/c++/{version}/cmath")
    outcome = bare.fit(**TARGET)
    assert outcome.machine.rocm.gcc_dir == gcc[12]
    assert f"using the GCC in {gcc[12]}" in outcome.notes
    bare.write("usr/include/c++/13/cmath")
    assert bare.detect().rocm.gcc_dir is None


def test_the_host_compiler(box):
    clang = box.program("usr/bin/my cc", "")
    assert box.detect(CXX=str(clang)).cxx == (str(clang),)
    assert box.detect(CXX="ccache c++ -m64").cxx == (str(box.root / "usr/bin/c++"), "-m64")
    assert "CXX is 'g++-99'" in box.fit(extension(sources=["a.cpp"]), CXX="g++-99").refusal
    (box.root / "usr/bin/c++").unlink()
    assert box.fit(**TARGET).targets == ["gfx942"]


def test_with_no_compiler_at_all_the_package_is_named(bare):
    (bare.root / "usr/bin/c++").unlink()
    assert "sudo apt install g++" in bare.fit(extension(sources=["a.cpp"])).refusal
