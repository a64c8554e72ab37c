"""`rocmbuild doctor`."""

import json

import pytest

from rocmbuild.doctor import as_json, as_text, examine
from rocmbuild.settings import Request


def doctor(machine, **variables):
    machine.settings()
    environment = {"ROCMBUILD_PYTHON": str(machine.python)} | variables
    report = examine(Request(environment=environment), machine.system(**variables))
    return json.loads(json.dumps(as_json(report))), as_text(report)


def whats(report, kind="problems"):
    return "\n".join(problem["what"] for problem in report[kind])


def test_a_healthy_machine(box):
    box.torch()
    box.gpus(100301, 100306)
    report, text = doctor(box, HSA_OVERRIDE_GFX_VERSION="10.3.0", HIP_VISIBLE_DEVICES="0", MY_TOKEN="secret")
    assert (report["rocm"]["root"], report["rocm"]["hip_version"]) == (str(box.root / "opt/rocm"), "6.4.43483")
    assert (report["torch"]["flavour"], report["problems"]) == ("rocm", [])
    assert [(gpu["hardware"], gpu["target"], gpu["visible"]) for gpu in report["gpus"]] == [
        ("gfx1031", "gfx1030", True),
        ("gfx1036", "gfx1030", False),
    ]
    assert report["targets"] == [{"id": "gfx1030", "warp_size": 32}]
    assert report["variables"] == {"HIP_VISIBLE_DEVICES": "0", "HSA_OVERRIDE_GFX_VERSION": "10.3.0"}
    assert "sudo apt install rocthrust-dev rocprim-dev" in text
    assert "hidden by HIP_VISIBLE_DEVICES" in text
    assert text.endswith("No problems found, but see the warnings above.")


@pytest.mark.parametrize("cuda", [False, True])
def test_an_empty_machine(bare, cuda):
    if cuda:
        bare.cuda()
    report, _ = doctor(bare)
    assert (report["rocm"], report["torch"], report["gpus"]) == (None, None, [])
    assert [problem["what"].partition(".")[0] for problem in report["problems"]] == ["no ROCm install was found"]
    assert "no GPU was found" in whats(report, "warnings")


def test_an_nvidia_machine_is_not_asked_for_rocm(bare):
    bare.cuda()
    bare.nvidia("9.0")
    bare.torch("2.9.1+cu128", cuda="12.8")
    report, _ = doctor(bare)
    assert (report["platform"], report["problems"], report["warnings"]) == ("cuda", [], [])


def test_every_problem_is_listed_with_a_fix_and_a_bad_setting_hides_no_other(bare):
    root = bare.rocm(root="home/rocm", without=["bitcode"])
    bare.torch("2.5.1+cu124", cuda="12.4")
    bare.gpus(110000)
    report, text = doctor(bare, ROCM_PATH=str(root), MAX_JOBS="many", GPU_ARCHS="gxf1100")
    assert (report["rocm"]["root"], report["rocm"]["hip_version"], report["rocm"]["usable"]) == (
        str(root),
        "6.4.43483",
        False,
    )
    for part in ("MAX_JOBS is 'many'", "gxf1100", "lacks the device libraries", "is a CUDA build"):
        assert part in whats(report)
    assert all(problem["fix"].splitlines()[0] in text for problem in report["problems"])


def test_a_gcc_without_cxx_is_a_problem(bare):
    bare.rocm(banner=f"Selected GCC installation: {bare.root}/usr/lib/gcc/x86_64-linux-gnu/14")
    assert doctor(bare)[1].endswith("fix: sudo apt install libstdc++-14-dev")


def test_the_command_on_this_machine_never_imports_torch(rocmbuild):
    result = rocmbuild("doctor", "--json", "--targets", "MI300X", env={"PYTHONPROFILEIMPORTTIME": "1"})
    report = json.loads(result.stdout)
    assert (report["torch"]["flavour"], report["rocm"]["usable"]) == ("rocm", True)
    assert report["targets"] == [{"id": "gfx942", "warp_size": 64}]
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "rocmbuild.detect" in imported
    assert "torch" not in imported


def test_the_command_fails_when_there_is_a_problem(rocmbuild):
    result = rocmbuild("doctor", "--rocm-path", "/no/such/rocm", "--python", "/bin/true", status=1)
    assert "--rocm-path is '/no/such/rocm', which does not exist" in result.stdout
    assert "is not a Python interpreter" in result.stdout
