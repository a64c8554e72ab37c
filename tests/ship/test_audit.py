"""The audit refuses each kind of broken wheel, and passes the sound ones that look like it."""

import shutil

import pytest
from shipyard import KERNEL, module_source, torch_module_source, write_wheel

from rocmbuild import wheel
from rocmbuild.errors import BuildError
from rocmbuild.settings import Request
from rocmbuild.targets import Target
from rocmbuild.wheel.contents import open_contents

OTHER_KERNEL = "__global__ void other(int* x) { *x = 2; }"


def refused(job, **settings):
    with pytest.raises(BuildError) as caught:
        job.assemble(**settings)
    assert not list(job.folder.glob("dist/*"))
    assert str(caught.value).splitlines()[-1].startswith("  fix: ")
    return str(caught.value)


def passes(job, capsys):
    assert job.assemble().exists()
    assert capsys.readouterr().err == ""


def test_sound_extensions_of_each_kind_pass_in_silence(job, yard, capsys):
    job.add_torch_module().add_library(yard.hip_library())
    # Python has loaded libm, so setuptools' builds get by without -lm.
    maths = module_source("plain", "cos(zero)", "volatile double zero;")
    passes(job.add_module(maths, name="demo.plain", targets=""), capsys)


def test_a_missing_target(job, yard):
    message = refused(job.add_library(yard.hip_library(), "gfx942 gfx1201"))
    assert "demo/lib_k.so has no code for gfx1201; it has gfx1100, gfx942" in message


def test_a_target_missing_from_one_linked_file(job, yard):
    library = yard.link(yard.hip_object(), yard.hip_object("gfx942", OTHER_KERNEL), yard.runtime())
    assert "no code for gfx1100 in 1 of its 2 device files" in refused(job.add_library(library))


def test_kernels_that_only_the_host_pass_saw(job, yard):
    library = yard.hip_library(
        "gfx942", f"#ifndef __HIP_DEVICE_COMPILE__\n{OTHER_KERNEL}\n#endif\n__attribute__((device)) int kept;"
    )
    assert "registers kernels, but its device code has none" in refused(job.add_library(library, "gfx942"))


def test_a_generic_target_serves_its_members(job, yard, capsys):
    library = yard.link(yard.hip_object(), yard.hip_object("gfx942 gfx11-generic", OTHER_KERNEL), yard.runtime())
    passes(job.add_library(library), capsys)


def test_the_wrong_xnack_mode(job, yard):
    assert "no code for gfx90a:xnack+" in refused(job.add_library(yard.hip_library("gfx90a:xnack-"), "gfx90a:xnack+"))


def test_the_wrong_wave_size(job, yard):
    library = yard.hip_library("gfx1100", KERNEL, "-mwavefrontsize64")
    assert "code for gfx1100 at 64 lanes, not 32" in refused(job.add_library(library, "gfx1100"))


def test_device_sources_need_hold_no_kernel(job, yard, capsys):
    passes(job.add_library(yard.hip_library("gfx942 gfx1100", "int host_only() { return 1; }")), capsys)


def test_a_kernel_that_one_target_lacks_is_a_warning(job, yard, capsys):
    job.add_library(
        yard.hip_library("gfx942 gfx1100", f"{KERNEL}\n#ifndef __gfx1100__\n{OTHER_KERNEL}\n#endif")
    ).assemble()
    assert "lacks 1 of its kernels for gfx1100, such as _Z5otherPi" in capsys.readouterr().err


@pytest.mark.parametrize(("symbol", "shown"), [("_Z6launchIfEiv", "int launch<float>()"), ("PyNo_Such", "PyNo_Such")])
def test_an_undefined_symbol(job, symbol, shown):
    assert shown in refused(job.add_module(torch_module_source(symbol=symbol), targets=""))


def test_a_symbol_that_this_torch_lacks(job, yard):
    job.machine = yard.machine(symbol="_ZN3c105newerEv")
    assert "c10::answer()" in refused(job.add_torch_module())


def test_a_symbol_from_another_library_of_the_wheel(job, yard, capsys):
    job.add_library(yard.named_library("lib_k.so", "int shared(void) { return 1; }"), targets="")
    passes(job.add_module(torch_module_source(symbol="shared"), targets=""), capsys)


def test_a_symbol_version_that_torchs_runtime_lacks(job, yard):
    def runtime(version):
        return yard.versioned_library("libamdhip64.so.7", "void hipNew(void) {}", version)

    job.machine = yard.machine(version="2.8.0")
    shutil.copyfile(runtime("hip_7.0"), job.machine.torch.root / "lib" / "libamdhip64.so")
    library = yard.link(yard.c_object("void hipNew(void); void f(void) { hipNew(); }"), runtime("hip_7.2"))
    assert "needs symbol version hip_7.2" in refused(job.add_library(library))


def test_condas_older_libstdcxx_is_the_one_that_counts(job, yard, tmp_path):
    def libstdcxx(version):
        return yard.versioned_library("libstdc++.so.6", "void _ZSt9terminatev(void) {}", version)

    (site := tmp_path / "conda/lib/python3.11/site-packages").mkdir(parents=True)
    shutil.copy(libstdcxx("GLIBCXX_3.3"), tmp_path / "conda/lib")
    caller = yard.c_object("void _ZSt9terminatev(void); void f(void) { _ZSt9terminatev(); }")
    job.machine = yard.machine(site=site)
    job.add_library(yard.link(caller, libstdcxx("GLIBCXX_3.4")), targets="").assemble().unlink()
    (tmp_path / "conda/conda-meta").mkdir()
    assert f"GLIBCXX_3.4, which {tmp_path}/conda/lib/libstdc++.so.6 does not have" in refused(job)


def test_another_runtime_than_torchs(job, yard):
    job.machine = yard.machine(hip="6.4.1")
    message = refused(job.add_torch_module())
    assert "needs libamdhip64.so.7, but torch loads its HIP runtime as libamdhip64.so or libamdhip64.so.6" in message


def test_without_torch_another_runtime_is_a_warning(job, yard, capsys):
    job.machine = yard.machine(hip="6.4.1")
    job.add_library(yard.hip_library()).assemble()
    assert "warning: demo/lib_k.so needs libamdhip64.so.7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "soname"),
    [
        ("demo.libs/libamdhip64-1a2b3c4d.so.7.2.0", "libamdhip64-1a2b3c4d.so.7.2.0"),
        ("demo/libtorch_cpu.so", "libtorch_cpu.so"),
        ("demo/renamed.bin", "librocblas.so.5"),
    ],
)
def test_a_copy_of_rocm_or_torch(job, yard, name, soname):
    job.files[name] = yard.named_library(soname)
    assert f"{name} is a copy of" in refused(job.add_library(yard.hip_library()))


def test_other_package_data_is_not_judged(job, yard, capsys):
    job.files["demo/libtorchaudio.so"] = yard.named_library("libtorchaudio.so", "void g(); void f() { g(); }")
    job.files["demo/tests/broken.so"] = yard.hip_library().read_bytes()[:200]
    passes(job.add_library(yard.hip_library()), capsys)


@pytest.mark.parametrize("entry", ["{work}/lib", "{project}/lib", "lib", "/home/ci/x/build/lib", "$ORIGIN::/usr/lib"])
def test_a_build_path_in_the_run_path(job, yard, entry):
    entry = entry.format(work=job.workspace.dir, project=job.workspace.root)
    library = yard.link(yard.hip_object(), yard.runtime(), f"-Wl,-rpath,{entry}")
    assert "has a build path in its run path" in refused(job.add_library(library))


def test_lasting_run_paths_pass(job, yard, capsys):
    entries = f"$ORIGIN/../x:${{ORIGIN}}:/opt/rocm/lib:{job.machine.torch.root}/lib"
    passes(job.add_library(yard.link(yard.hip_object(), yard.runtime(), f"-Wl,-rpath,{entries}")), capsys)


def test_a_library_of_the_project_that_is_not_in_the_wheel(job, yard):
    helper = shutil.copy(yard.named_library("libhelper.so"), job.workspace.root)
    job.add_library(yard.link(yard.hip_object(), yard.runtime(), helper), library_dirs=(job.workspace.root,))
    assert "needs libhelper.so, which is in the project" in refused(job)
    job.files["demo/libhelper.so"] = yard.named_library("libhelper.so")
    assert job.assemble().exists()


def test_a_module_under_another_name(job, yard):
    message = refused(job.add_module(module_source("ops"), yard.hip_object(), yard.runtime()))
    assert "its code defines module `ops`, not `_C`" in message


def test_warn_hands_the_wheel_over(job, yard, capsys):
    assert job.add_library(yard.hip_library(), "gfx1201").assemble(audit="warn").exists()
    assert "warning: demo/lib_k.so has no code for gfx1201" in capsys.readouterr().err


def test_another_backends_wheel(yard, tmp_path):
    def finish(files, *targets):
        made, settings = write_wheel(tmp_path, files, tag="py3-none-linux_x86_64"), Request({}, {}, {}).settings()
        return wheel.finish_foreign(
            made, tmp_path / "out", settings, "rocm", [*map(Target.of, targets)], yard.machine()
        )

    apart = {"demo/a.so": yard.hip_library("gfx90a:xnack-"), "demo/b.so": yard.hip_library()}
    assert open_contents(finish(apart, "gfx90a:xnack-", "gfx942")).record.hip_version == "7.2.1"
    with pytest.raises(BuildError, match="no code for gfx1201"):
        finish(apart, "gfx1201")
    with pytest.raises(BuildError, match="it has no device code"):
        finish({"demo/a.so": yard.named_library("a.so")}, "gfx942")
