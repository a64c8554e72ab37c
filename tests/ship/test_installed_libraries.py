"""After an upgrade: finding what no longer fits, and the commands that rebuild it."""

import json

import pytest
from shipyard import torch_module_source, unpack, write_wheel

from rocmbuild.cli import main, rebuild
from rocmbuild.wheel import installed


@pytest.fixture
def site(job, yard, tmp_path):
    """Holds `demo` of ours, `theirs` built by torch's own tools, a package for the CPU, and torch."""
    site = job.add_torch_module().install(split="off")
    others = {
        "theirs": {"theirs/_C.so": yard.link(yard.c_object(torch_module_source()), *yard.torch_inputs())},
        "plain": {"plain.so": yard.named_library("plain.so"), "damaged.so": b"\x7fELF"},
        "torch": {"torch/lib/libtorch_hip.so": yard.hip_library()},
    }
    for name, files in others.items():
        unpack(write_wheel(tmp_path / name, files, name), site)
        (site / f"{name}-1.0.dist-info/RECORD").write_text("".join(f"{path},,\n" for path in [*files, "gone.so"]))
    return site


def stale(machine):
    return {found.name: reasons for found, reasons in installed.stale(machine)}


def test_nothing_is_reported_while_all_fits(yard, site):
    assert stale(yard.machine("gfx1100", site=site)) == stale(yard.machine(site=site)) == {}


def test_a_new_gpu(yard, site):
    ours, theirs = installed.stale_problems(yard.machine("gfx1201", site=site))
    assert ours.what == "demo 1.0 does not fit here: it has no code for gfx1201, only for gfx942, gfx1100"
    assert ours.fix.startswith("rocmbuild rebuild demo") and theirs.fix.endswith("rocmbuild install theirs")


def test_a_new_torch(yard, site):
    found = stale(yard.machine(site=site, version="2.10.0", symbol="_ZN3c105newerEv"))
    assert found.keys() == {"demo", "theirs"}
    assert "it needs torch 2.9" in found["demo"][0] and "built for another torch" in found["theirs"][0]


def test_a_package_with_a_library_for_each_rocm_fits(yard, tmp_path):
    files = {f"both/lib{major}.so": yard.link(yard.hip_object(), yard.runtime(major)) for major in (6, 7)}
    site = unpack(write_wheel(tmp_path, files, "both"), tmp_path / "site")
    (site / "both-1.0.dist-info/RECORD").write_text("".join(f"{path},,\n" for path in files))
    assert stale(yard.machine(site=site)) == stale(yard.machine(site=site, hip="6.4.1")) == {}
    assert "torch runs on HIP 5.7.1" in stale(yard.machine(site=site, hip="5.7.1"))["both"][0]


@pytest.fixture
def commands(monkeypatch, capsys):
    def run(machine, *arguments):
        monkeypatch.setattr(rebuild, "detect", lambda *_, **__: machine)
        assert main(["rebuild", "--dry-run", *arguments]) == 0
        return capsys.readouterr().out.splitlines()

    return run


def test_rebuild_takes_ours_and_chooses_targets_that_serve(yard, site, commands, monkeypatch):
    new_gpu, new_torch = yard.machine("gfx1201", site=site), yard.machine("gfx942", site=site, version="2.10.0")
    assert commands(yard.machine("gfx942", site=site)) == []
    assert commands(new_torch) == ["rocmbuild install demo==1.0 '--targets=gfx942;gfx1100' --split=off"]
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx1100")  # left from the old card
    assert commands(new_gpu) == ["rocmbuild install demo==1.0 --targets=native --split=off"]
    assert commands(new_gpu, "Demo", "--targets=gfx950", "--jobs", "3") == [
        "rocmbuild install demo==1.0 --targets=gfx950 --jobs=3 --split=off"
    ]


def test_rebuild_goes_back_to_the_source(job, yard, site, commands, capsys):
    machine = yard.machine("gfx1201", site=site)
    origin = {"url": "file:///somewhere/demo-1.0-py3-none-any.whl", "archive_info": {}}
    (site / "demo-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    with pytest.raises(SystemExit):  # a package of that name on an index might be a stranger's
        commands(machine)
    assert "installed from a ready-made wheel" in capsys.readouterr().err
    installed.remember_source([site], "Demo", "git+https://me:secret@example.org/demo@v1")
    assert (site / "demo-1.0.dist-info/rocmbuild-source.txt").read_text() == "git+https://example.org/demo@v1\n"
    installed.remember_source([site], "Demo", str(job.workspace.root))
    assert commands(machine)[0].startswith(f"rocmbuild install {job.workspace.root} ")
    assert (site / "demo-1.0.dist-info/RECORD").read_text().count("rocmbuild-source.txt") == 1


def test_a_labelled_wheel_is_not_looked_for_on_an_index(job, yard):
    site = job.add_torch_module().install(local_version="auto")
    found = installed.distributions([site])["demo"]
    assert found.source() == (None, False) and installed.advice(found).endswith("rocmbuild install SOURCE")


@pytest.mark.parametrize(("name", "words"), [("dmeo", "did you mean `demo`"), ("theirs", "not made by rocmbuild")])
def test_rebuild_refuses_other_names(yard, site, commands, capsys, name, words):
    with pytest.raises(SystemExit):
        commands(yard.machine(site=site), name)
    assert words in capsys.readouterr().err
