"""Which files translation reaches, and where it puts them."""

from dataclasses import replace
from pathlib import Path

import pytest

from rocmbuild.project.model import Extension
from rocmbuild.translate import hipify, origins, translate

CUDA = "cudaStream_t stream;\n"
HIP = "hipStream_t stream;\n"


@pytest.fixture
def mirror_of(real_machine, staged, monkeypatch):
    """mirror_of(root, sources, ...) translates, and returns the extension and the mirror's files by their names."""
    monkeypatch.setattr(hipify, "find_perl", lambda _: None)

    def run(root, sources, name="demo", include_dirs=(), no_translate=(), **fields):
        workspace = staged(root)
        stage = workspace.stage
        extension = Extension(
            name,
            tuple(stage / source for source in sources),
            include_dirs=tuple(stage / folder for folder in include_dirs),
            no_translate=frozenset(stage / path for path in no_translate),
            **fields,
        )
        result = translate(extension, workspace, real_machine)
        folder = list(origins(extension, workspace))[-1]
        return result, {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}

    return run


def test_every_header_reached_is_translated_wherever_it_lies(write_project, mirror_of, snapshot):
    root = write_project(
        {
            "csrc/k.cu": '#include "../shared/a.cuh"\n#include <lib/b.h>\n#if __has_include("c.inl")\n#endif\n',
            "shared/a.cuh": '#include "deep/d.h"\n',
            "shared/deep/d.h": '#include "../a.cuh"\n' + CUDA,
            "include/lib/b.h": CUDA,
            "csrc/c.inl": CUDA,
            "flagged/e.h": CUDA,
            "forced.h": "#include <e.h>\n",
            "unused.h": CUDA,
        }
    )
    before = snapshot(root)
    flags = ("-I", "flagged", "-include", "forced.h")
    extension, files = mirror_of(root, ["csrc/k.cu"], include_dirs=["include"], device_flags=flags)
    assert {name for name, path in files.items() if path.read_text().endswith(HIP)} == {
        *("shared/deep/d.h", "include/lib/b.h", "csrc/c.inl", "flagged/e.h"),
    }
    assert "unused.h" not in files
    assert extension.sources == (files["csrc/k.cu"],)
    assert extension.include_dirs[0] == files["include/lib/b.h"].parents[1]
    assert {f"-I{files['flagged/e.h'].parent}", str(files["forced.h"])} <= set(extension.device_flags)
    assert snapshot(root) == before


def test_a_header_named_by_a_macro_is_not_missed(write_project, mirror_of):
    root = write_project({"k.cu": '#define PART "parts/a.h"\n#include PART\n', "parts/a.h": CUDA})
    assert mirror_of(root, ["k.cu"])[1]["parts/a.h"].read_text() == HIP


def test_a_header_outside_the_project_is_translated_too(write_project, mirror_of):
    outside = write_project({"a.h": CUDA}, "elsewhere")
    extension, _ = mirror_of(write_project({"k.cu": "#include <a.h>\n"}), ["k.cu"], include_dirs=[outside])
    assert (extension.include_dirs[0] / "a.h").read_text() == HIP
    assert (outside / "a.h").read_text() == CUDA


def test_excluded_files_and_hip_sources_are_taken_as_they_are(write_project, mirror_of):
    root = write_project(
        {
            "k.cu": '#include "vendor/v.h"\n' + CUDA,
            "own.hip": CUDA,
            "vendor/v.h": '#include "w.h"\n' + CUDA,
            "vendor/w.h": CUDA,
        }
    )
    _, files = mirror_of(root, ["k.cu", "own.hip"], no_translate=["vendor/v.h"])
    assert {name for name, path in files.items() if path.read_text().endswith(CUDA)} == {
        "own.hip",
        "vendor/v.h",
        "vendor/w.h",
    }


def test_two_extensions_may_treat_one_header_differently(write_project, mirror_of):
    root = write_project({"k.cu": '#include "a.h"\n' + CUDA, "a.h": CUDA})
    _, first = mirror_of(root, ["k.cu"], name="first")
    _, second = mirror_of(root, ["k.cu"], name="second", no_translate=["a.h"])
    assert (first["a.h"].read_text(), second["a.h"].read_text()) == (HIP, CUDA)


def test_nothing_to_translate_leaves_the_sources_where_they_are(write_project, mirror_of):
    extension, files = mirror_of(write_project({"k.hip": HIP, "b.cpp": HIP}), ["k.hip", "b.cpp"])
    assert files == {}
    assert replace(extension, sources=()) == Extension("demo", ())


def test_only_changed_files_are_written_again(write_project, mirror_of):
    root = write_project({"k.cu": '#include "a.h"\n#include "b.h"\n' + CUDA, "a.h": CUDA, "b.h": CUDA})
    stamps = {name: path.stat().st_ino for name, path in mirror_of(root, ["k.cu"])[1].items()}
    (root / "a.h").write_text("cudaEvent_t event;\n")
    files = mirror_of(root, ["k.cu"])[1]
    assert [name for name, path in files.items() if path.stat().st_ino != stamps[name]] == ["a.h"]
    assert files["a.h"].read_text() == "hipEvent_t event;\n"

    (root / "b.h").unlink()
    files["a.h"].unlink()
    assert sorted(mirror_of(root, ["k.cu"])[1]) == ["a.h", "k.cu"]


def test_any_encoding_and_line_end_survives(write_project, mirror_of):
    root = write_project({"k.cu": ""})
    (root / "k.cu").write_bytes(b"\xef\xbb\xbf#include <cuda.h>\r\n// \xb5s \xe6\x97\xa5\r\ncudaEvent_t e;")
    content = mirror_of(root, ["k.cu"])[1]["k.cu"].read_bytes()
    assert content == b"\xef\xbb\xbf#include <hip/hip_runtime.h>\r\n// \xb5s \xe6\x97\xa5\r\nhipEvent_t e;"


def test_a_linked_header_stays_one_file(write_project, mirror_of):
    root = write_project({"k.cu": '#include "a.h"\n#include "alias.h"\n', "a.h": "#pragma once\n" + CUDA})
    (root / "alias.h").symlink_to("a.h")
    files = mirror_of(root, ["k.cu"])[1]
    assert Path.samefile(files["a.h"], files["alias.h"])
    assert files["a.h"].read_text().endswith(HIP)


def test_defines_follow_the_sources(write_project, mirror_of):
    root = write_project({"k.cu": "#ifdef USE_CUDA\n#endif\n"})
    extension, _ = mirror_of(root, ["k.cu"], torch=True, defines=("USE_CUDA", "STREAM=cudaStream_t"))
    assert set(extension.defines) == {"USE_CUDA", "USE_ROCM", "STREAM=hipStream_t"}
