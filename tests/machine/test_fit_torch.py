"""The platform, torch's flavour and version skew."""

import pytest
from pretend import extension

from rocmbuild.errors import Findings
from rocmbuild.probes.torch_files import read_torch

WITH_TORCH = extension(torch=True)


@pytest.mark.parametrize(
    ("version", "values", "expected"),
    [
        ("2.13.0+cpu", {}, ("cpu", (2, 13, 0), None, None)),
        ("2.9.1", {"cuda": "12.8"}, ("cuda", (2, 9, 1), None, None)),
        ("2.5.1+rocm6.2", {"hip": "6.2.41133-dd7f95766"}, ("rocm", (2, 5, 1), (6, 2, 41133), (6, 2))),
        ("2.9.1+rocm7.2.0.git7e1940d4", {"hip": "7.2.26015-"}, ("rocm", (2, 9, 1), (7, 2, 26015), (7, 2, 0))),
        ("2.9.0a0+git1c57644", {"hip": "7.1.25421-32f9fa6ca5"}, ("rocm", (2, 9, 0), (7, 1, 25421), None)),
        ("2.12.0a0+rocm7.12.0a20260304", {"hip": "7.12.60610"}, ("rocm", (2, 12, 0), (7, 12, 60610), (7, 12, 0))),
        (
            "2.13.0+rocm10.0.0",
            {"hip": "7.15.26333", "rocm": "10.0.0"},
            ("rocm", (2, 13, 0), (7, 15, 26333), (10, 0, 0)),
        ),
    ],
)
def test_every_shape_of_torch_version(bare, version, values, expected):
    torch = read_torch(bare.torch(version, **values), Findings())
    assert (torch.flavour, torch.release, torch.hip_version, torch.rocm_release) == expected
    assert torch.version == version


def test_an_old_torch_gives_its_abi_without_being_imported(bare):
    root = bare.torch("2.5.1+rocm6.2")
    bare.write(root / "lib/libc10.so", "\0_ZN3c105ErrorC2ENS_14SourceLocationESs\0")
    bare.write(root / "lib/libtorch_python.so", "\0__pybind11_internals_v5_gcc_libstdcpp_cxxabi1011__\0")
    runtime = bare.write(root / "lib/libamdhip64.so")
    torch = read_torch(root, Findings())
    assert not torch.cxx11_abi
    assert (torch.pybind11_abi, torch.hip_runtime) == ("_cxxabi1011", runtime)
    bare.write(root / "share/cmake/Torch/TorchConfig.cmake", 'set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI=1")')
    assert read_torch(root, Findings()).cxx11_abi


def test_headers_in_the_environment_count_only_if_torch_has_none(bare, tmp_path):
    root = bare.torch(site=tmp_path / "conda/lib/python3.12/site-packages")
    (tmp_path / "conda/include/ATen").mkdir(parents=True)
    assert read_torch(root, Findings()).include_dir == tmp_path / "conda/include"
    (root / "include/ATen").mkdir(parents=True)
    assert read_torch(root, Findings()).include_dir == root / "include"


def test_an_unreadable_torch_is_not_called_absent(box):
    box.write(box.torch() / "version.py", "# emptied")
    outcome = box.fit(WITH_TORCH, GPU_ARCHS="gfx942")
    assert [problem.what.partition(":")[0] for problem in outcome.findings.problems] == [
        "cannot read the version of torch"
    ]


def test_a_hip_version_that_cannot_be_read_is_said_and_not_called_old(box):
    box.torch(hip="unknown")
    outcome = box.fit(WITH_TORCH, GPU_ARCHS="gfx942")
    assert outcome.targets == ["gfx942"]
    assert "cannot read torch's HIP version" in outcome.warnings


def test_rocm_torch_with_no_visible_gpu_still_builds_kernels(box):
    box.torch()
    outcome = box.fit(WITH_TORCH, GPU_ARCHS="gfx942")
    assert (outcome.targets, outcome.fit.platform, outcome.warnings) == (["gfx942"], "rocm", "")


def test_rocm_torch_never_gets_a_wheel_without_kernels_for_want_of_a_target(box):
    box.torch()
    assert "no GPU was found" in box.fit(extension(torch=True, optional=True)).refusal


@pytest.mark.parametrize("gpu", [True, False])
@pytest.mark.parametrize(("version", "values"), [("2.5.1+cu124", {"cuda": "12.4"}), ("2.5.1+cpu", {})])
def test_another_flavour_is_refused_for_amd_gpus_or_targets(box, gpu, version, values):
    box.torch(version, **values)
    box.cuda(version=12040)
    box.gpus(*[110000] * gpu)
    refusal = box.fit(WITH_TORCH, **({} if gpu else {"GPU_ARCHS": "gfx1100"})).refusal
    assert f"torch {version} in {box.site}" in refusal
    assert "gfx1100" in refusal
    assert refusal.endswith("install --force-reinstall torch --index-url https://download.pytorch.org/whl/rocm6.4")


def test_the_flavour_does_not_matter_to_an_extension_without_torch(box):
    box.torch("2.5.1+cu124", cuda="12.4")
    assert box.fit(GPU_ARCHS="gfx1100").targets == ["gfx1100"]


def test_host_code_takes_any_torch_and_needs_no_toolchain(bare):
    host = extension(sources=["bind.cpp"], torch=True)
    assert "there is none for" in bare.fit(host).refusal
    bare.torch("2.13.0+cpu")
    outcome = bare.fit(host)
    assert (outcome.targets, outcome.fit.platform, outcome.fit.extensions) == ([], None, ((host, ()),))


@pytest.mark.parametrize(
    ("theirs", "ours", "verdict"),
    [
        ("7.2.26015", "7.2.53211", None),
        ("7.0.51831-a3e329ad8", "7.2.53211", "warnings"),
        ("7.12.60610", "7.1.25424", "warnings"),
        ("5.6.31061-8c743ae5d", "6.0.32830", "refusal"),
        ("7.1.25424", "6.4.43483", "refusal"),
    ],
)
def test_skew_names_both_versions(bare, theirs, ours, verdict):
    bare.rocm(hip=ours)
    bare.torch("2.9.0+rocm", hip=theirs)
    outcome = bare.fit(WITH_TORCH, GPU_ARCHS="gfx942")
    assert [name for name in ("warnings", "refusal") if getattr(outcome, name)] == [verdict] * bool(verdict)
    if verdict:
        text = getattr(outcome, verdict)
        assert f"built with HIP {theirs.partition('-')[0]}" in text
        assert f"has HIP {ours}" in text
        assert "change the toolchain" in text
        assert "or change torch" in text


def test_hip_is_compared_with_hip_and_never_with_the_rocm_release(bare):
    bare.rocm("therock")
    bare.torch("2.13.0+rocm10.1.0", hip="7.16.26385", rocm="10.1.0")
    outcome = bare.fit(WITH_TORCH, GPU_ARCHS="gfx942")
    assert (outcome.targets, outcome.warnings) == (["gfx942"], "")
    assert (outcome.machine.rocm.release, outcome.machine.rocm.hip_version) == ((10, 1, 0), (7, 16, 26385))


def test_cuda_torch_on_an_nvidia_machine_builds_with_nvcc(box):
    box.torch("2.9.1+cu128", cuda="12.8")
    box.cuda()
    box.nvidia("8.6", "9.0")
    box.gpus(100306)
    outcome = box.fit(WITH_TORCH)
    assert (outcome.fit.platform, outcome.targets) == ("cuda", ["sm_86", "sm_90"])
    assert box.fit(WITH_TORCH, CUDA_VISIBLE_DEVICES="1").targets == ["sm_90"]
    listed = box.fit(WITH_TORCH, TORCH_CUDA_ARCH_LIST="8.0 9.0a+PTX").fit.targets
    assert [(target.id, target.ptx) for target in listed] == [("sm_80", False), ("sm_90a", True)]
    assert "TORCH_CUDA_ARCH_LIST has 'Hoper'" in box.fit(WITH_TORCH, TORCH_CUDA_ARCH_LIST="Hoper").refusal
    assert "nvcc 12.8" in box.fit(WITH_TORCH, ROCMBUILD_TARGETS="sm_120").refusal


def test_the_toolkit_of_torchs_major_version_is_chosen(bare):
    bare.torch("2.9.1+cu128", cuda="12.8")
    bare.cuda("usr/local/cuda-13.0", 13000)
    assert "built with CUDA 12.8, but" in bare.fit(WITH_TORCH, ROCMBUILD_TARGETS="sm_90").refusal
    matching = bare.cuda("usr/local/cuda-12.6", 12060)
    outcome = bare.fit(WITH_TORCH, ROCMBUILD_TARGETS="sm_90")
    assert (outcome.targets, outcome.machine.cuda.root) == (["sm_90"], matching)
    assert "has CUDA 12.6" in outcome.warnings


def test_nvcc_behind_a_wrapper_and_with_too_new_a_gcc(bare):
    root = bare.cuda("apps/cuda")
    bare.write(root / "include/crt/host_config.h", "#if __GNUC__ > 11\n#error unsupported\n#endif\n")
    bare.printing("usr/bin/nvcc", f"#$ _HERE_={root}/bin")
    older = bare.program("usr/bin/g++-10", "")
    cuda = bare.detect().cuda
    assert (cuda.root, cuda.version, cuda.host_compiler) == (root, (12, 8), older)
    assert "CUDA_HOME is '/nowhere'" in bare.fit(ROCMBUILD_TARGETS="sm_90", CUDA_HOME="/nowhere").refusal


def test_without_torch_the_targets_decide_then_the_gpus_then_the_toolchain(bare):
    bare.cuda()
    assert bare.fit().fit.platform == "cuda"
    bare.rocm()
    assert bare.fit().fit.platform == "rocm"
    bare.nvidia("9.0")
    assert bare.fit().targets == ["sm_90"]
    assert bare.fit(GPU_ARCHS="gfx942").targets == ["gfx942"]
    assert "no AMD GPU was found" in bare.fit(ROCMBUILD_PLATFORM="rocm").refusal


def test_targets_and_platform_must_agree(box):
    box.cuda()
    box.nvidia("9.0")
    assert "both AMD and NVIDIA" in box.fit(ROCMBUILD_TARGETS="gfx942 sm_90").refusal
    assert "but ROCMBUILD_PLATFORM is 'cuda'" in box.fit(ROCMBUILD_TARGETS="gfx942", ROCMBUILD_PLATFORM="cuda").refusal
    assert box.fit(PYTORCH_ROCM_ARCH="gfx942", ROCMBUILD_PLATFORM="cuda").targets == ["sm_90"]


def test_an_optional_extension_is_left_out_where_it_cannot_be_built(bare):
    optional, host = extension("demo.gpu", optional=True), extension("demo.cpu", ["a.c"])
    outcome = bare.fit(optional, host)
    assert (outcome.targets, outcome.fit.platform, outcome.fit.extensions) == ([], None, ((host, ()),))
    assert "leaving out the optional demo.gpu: no ROCm install was found" in outcome.warnings
    assert "gxf942" in bare.fit(optional, host, GPU_ARCHS="gxf942").refusal


def test_all_problems_come_together(bare):
    bare.torch("2.5.1+cpu")
    whats = [problem.what for problem in bare.fit(WITH_TORCH, GPU_ARCHS="gxf942").findings.problems]
    assert len(whats) == 3
    assert all(any(part in what for what in whats) for part in ("gxf942", "CPU-only", "no ROCm install"))
