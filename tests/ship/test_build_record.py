"""The build record is a stored format. record_format_1.json is what released wheels hold: add to it, never edit it."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from shipyard import torch_module_source

from rocmbuild import __version__
from rocmbuild.binary import Malformed
from rocmbuild.wheel import record
from rocmbuild.wheel.record import BuiltExtension, BuiltTarget, BuiltTorch, Record

STORED = json.loads(Path(__file__).with_name("record_format_1.json").read_text())


def parse(document):
    return record.parse(json.dumps(document))


def test_format_1_opens():
    assert parse(STORED) == Record(
        name="demo",
        version="1.0",
        rocmbuild_version="0.1.0",
        backend="rocmbuild.backend",
        platform="rocm",
        targets=(BuiltTarget("gfx942", 64), BuiltTarget("gfx1100", 32)),
        hip_version="7.2.1",
        rocm_version="7.2.0",
        compiler="clang 22.1.8",
        torch=BuiltTorch("2.9.1+rocm7.0", "rocm", cxx11_abi=True, hip_version="7.0.51831"),
        settings={"split": "off"},
        extensions=(BuiltExtension("demo._C", "demo/_C.so", "python", ("gfx942", "gfx1100"), "rocm", "release"),),
    )


def test_a_build_writes_format_1_with_no_path_or_job_count(job, yard):
    job.machine = replace(job.machine, rocm=replace(job.machine.rocm, clang_version=(22, 1, 8), release=(7, 2, 0)))
    job.add_module(torch_module_source(), *yard.torch_inputs(), torch=True, suffix=".so")
    with zipfile.ZipFile(job.assemble(split="off", jobs="7", build_dir=str(job.folder))) as archive:
        written = json.loads(archive.read("demo-1.0.dist-info/rocmbuild.json"))
    assert written == {**STORED, "rocmbuild_version": __version__}


def test_keys_of_later_releases_are_ignored():
    later = {**STORED, "new": [1], "targets": [{**target, "new": {}} for target in STORED["targets"]]}
    assert parse(later) == parse(STORED)


def test_only_the_names_are_required():
    assert parse({"format": 1, "name": "a", "version": "1", "rocmbuild_version": "9"}) == Record("a", "1", "9")


def test_a_later_format_is_not_guessed_at():
    with pytest.raises(record.NewerFormat):
        parse({"format": 2, "targets": "anything"})


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", "[" * 100_000, json.dumps({**STORED, "targets": ["gfx942"]})], ids=range(5)
)
def test_a_damaged_record_is_refused(text):
    with pytest.raises(Malformed, match="build record"):
        record.parse(text)
