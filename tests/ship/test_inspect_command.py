"""`rocmbuild inspect`, on our wheels and on anyone's."""

import json
import zipfile

import pytest
from shipyard import KERNEL, torch_module_source, write_wheel

from rocmbuild.cli import main
from rocmbuild.wheel.contents import open_contents
from rocmbuild.wheel.inspection import inspect


def judge(path, machine):
    return inspect(path, open_contents(path), machine)


@pytest.fixture
def foreign(yard, tmp_path):
    library = yard.link(yard.c_object(torch_module_source()), *yard.torch_inputs())
    return write_wheel(tmp_path / "foreign", {"demo/_C.so": library})


def test_json_lists_each_kernel_and_both_verdicts(job, rocmbuild):
    report = json.loads(rocmbuild("inspect", job.add_torch_module().assemble(), "--json").stdout)
    assert report["targets"] == ["gfx942", "gfx1100"]
    keys = ("target", "name", "warp_size", "lds_bytes", "scratch_bytes")
    assert sorted([kernel[key] for key in keys] for kernel in report["kernels"]) == [
        ["gfx1100", "_Z4fillPf", 32, 0, 0],
        ["gfx942", "_Z4fillPf", 64, 0, 0],
    ]
    assert report["sound"] and report["record"]["torch"]["version"] == "2.9.1+rocm7.0"
    assert report["fits"] is False and "it needs torch 2.9" in report["misfits"][0]


def test_text_for_a_lone_compressed_library(yard, capsys):
    assert main(["inspect", str(yard.hip_library("gfx942 gfx1100", KERNEL, "--offload-compress"))]) == 0
    text = capsys.readouterr().out
    assert "gfx942: 1 kernel at 64 lanes" in text and "gfx1100: 1 kernel at 32 lanes" in text
    assert text.count("fill(float*)") == 2 and text.endswith("audit:   passed\n")


def test_the_verdict_is_the_builds(job, yard, capsys):
    made = job.add_library(yard.hip_library(), "gfx1201").assemble(audit="warn")
    assert main(["inspect", "--summary", str(made)]) == 1
    assert "audit:   failed\nrocmbuild: error: demo/lib_k.so has no code for gfx1201" in capsys.readouterr().out


def test_faults_in_anyones_wheel(yard, tmp_path):
    files = {
        "demo/a.so": yard.link(yard.c_object("void lost(void); void f(void) { lost(); }"), "-Wl,-rpath,/tmp/pip-x/lib"),
        "demo.libs/libamdhip64.so.7": yard.runtime(),
    }
    found = "\n".join(problem.what for problem in judge(write_wheel(tmp_path, files), yard.machine()).verdict.problems)
    assert "run path: /tmp/pip-x/lib" in found and "\n  lost" in found and "is a copy of libamdhip64" in found


@pytest.mark.parametrize(
    ("gpu", "torch", "reason"),
    [
        ("gfx1201", {}, "no code for gfx1201, only for gfx942, gfx1100"),
        ("sm_90", {}, "no code for sm_90"),
        ("gfx942", {"hip": "6.4.1"}, "torch runs on HIP 6.4.1"),
        ("gfx942", {"hip": None, "cuda": "12.8"}, "a ROCm build of torch, and this is a CUDA build"),
        ("gfx942", {"version": "2.10.0", "symbol": "_ZN3c105newerEv"}, "torch"),
    ],
)
def test_a_wheel_for_another_machine_is_sound_but_does_not_fit(job, yard, foreign, gpu, torch, reason):
    for path in (foreign, job.add_torch_module().assemble()):
        found = judge(path, yard.machine(gpu, **torch))
        assert (found.verdict.problems, found.fits, len(found.misfits)) == ([], False, 1)
        assert reason in found.misfits[0]


def test_a_wheel_fits_its_gpu_and_its_python_and_with_no_gpu_that_is_unknown(job, yard, foreign):
    for path in (foreign, job.add_torch_module().assemble()):
        assert judge(path, yard.machine("gfx942:xnack-")).fits is True
        assert judge(path, yard.machine()).fits is None
    other_python = foreign.rename(foreign.with_name("demo-1.0-cp27-cp27m-linux_x86_64.whl"))
    assert "which this Python does not take" in judge(other_python, yard.machine("gfx942")).misfits[0]


def test_a_wheel_with_a_library_for_each_rocm_needs_only_one_to_fit(yard, tmp_path):
    files = {f"demo/lib{major}.so": yard.link(yard.hip_object(), yard.runtime(major)) for major in (4, 7)}
    path = write_wheel(tmp_path, files)
    assert judge(path, yard.machine("gfx942")).fits is True
    assert judge(path, yard.machine("gfx942", hip="6.4.1")).fits is False


def test_a_record_from_a_later_release_leaves_the_binaries(yard, tmp_path):
    files = {"demo/a.so": yard.hip_library(), "demo-1.0.dist-info/rocmbuild.json": '{"format": 7}'}
    found = judge(write_wheel(tmp_path, files), yard.machine("gfx942"))
    assert found.fits and "format 7, from a newer rocmbuild" in found.verdict.notes[0]


def with_size_claimed(path, size):
    with zipfile.ZipFile(path, "a") as archive:
        archive.infolist()[0].file_size = size
        archive.comment = b"rewrites the directory"
    return path.read_bytes()


def test_bad_files_are_refused(yard, foreign, tmp_path, capsys):
    library = yard.hip_library().read_bytes()
    cases = [
        (b"", "it is empty"),
        (b"<html>404</html>", "neither a wheel nor a shared library"),
        (library[: len(library) // 2], "cut short"),
        (foreign.read_bytes()[:-100], "cut short or damaged"),
        (write_wheel(tmp_path, {"demo/a.so": library[:5000]}).read_bytes(), "in demo/a.so, the section table is cut"),
        (write_wheel(tmp_path, {"demo/a.so": bytes(100)}).read_bytes(), "in demo/a.so, it is not an ELF file"),
        (with_size_claimed(foreign, 50 << 30), "oversized"),
    ]
    for data, words in cases:
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(SystemExit, match="1"):
            main(["inspect", str(tmp_path / "bad")])
        assert words in capsys.readouterr().err
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(SystemExit, match="1"):
            main(["inspect", str(path)])
        assert "name a wheel or a shared library" in capsys.readouterr().err
