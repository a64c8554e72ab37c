"""Builds real packages, unedited, and checks the wheels: `./dev compat [NAME[=CHECKOUT] ...]`.

With no NAME it runs every case, which takes over an hour of CPU. A repository's case accepts a local checkout.
Nothing here runs on a GPU: wheels are compiled, read back and imported against the stand-in torch.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rocmbuild.binary import read_library
from rocmbuild.compile import build_libraries
from rocmbuild.errors import BuildError
from rocmbuild.foreign import planned_any, survey
from rocmbuild.plan import Plan
from rocmbuild.settings import Request
from rocmbuild.sources import open_source

CHECKOUT = Path(__file__).resolve().parents[1]
BOTH = ("gfx942", "gfx1100")
MAX_LINES = 60


class Unmet(Exception):
    """What a case should have shown, and did not."""


@dataclass(frozen=True)
class Case:
    source: str
    check: Callable[[Case, Path], str]
    targets: tuple[str, ...] = ("gfx1100",)
    imports: tuple[str, ...] = ()
    words: tuple[str, ...] = ()  # that a refusal must hold
    seconds: float = math.inf  # that a refusal may take
    packages: tuple[str, ...] = ()  # Debian's, beyond the usual toolchain
    older_torch: bool = False

    @property
    def python(self) -> str:
        return os.environ["ROCMBUILD_TEST_OLDER_TORCH"] if self.older_torch else sys.executable


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unmet(otherwise)


def rocmbuild(*arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([sys.executable, "-m", "rocmbuild", *map(str, arguments)], capture_output=True, text=True)
    require(done.returncode == status, f"exit status {done.returncode}:\n{done.stderr[-3000:]}")
    return done


def built_kernels(case: Case, scratch: Path) -> tuple[set[str], str]:
    """Build the wheel, and return the kernels that it has for every target."""
    done = rocmbuild("wheel", case.source, "--targets", ",".join(case.targets), "--python", case.python, "-w", scratch)
    lines, wheel = len((done.stdout + done.stderr).splitlines()), Path(done.stdout.splitlines()[-1])
    require(lines <= MAX_LINES, f"it printed {lines} lines")
    found = json.loads(rocmbuild("inspect", wheel, "--json").stdout)
    require(sorted(found["targets"]) == sorted(case.targets), f"the wheel has code for {found['targets']}")
    names = [{kernel["name"] for kernel in found["kernels"] if kernel["target"] == each} for each in case.targets]
    require(names[0] and all(each == names[0] for each in names), "the targets differ in their kernels")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(scratch / "site")
    if case.imports:
        command = [case.python, "-c", f"import torch, {', '.join(case.imports)}"]
        imported = subprocess.run(command, cwd=scratch / "site", capture_output=True, text=True)
        require(imported.returncode == 0, f"it does not import:\n{imported.stderr[-2000:]}")
    facts = f"{len(names[0])} kernels for {' and '.join(case.targets)}, {wheel.stat().st_size / 1e6:.1f} MB"
    return names[0], f"{facts}, {lines} lines of output" + (", imports" if case.imports else "")


def builds(case: Case, scratch: Path) -> str:
    return built_kernels(case, scratch)[1]


def matches_torch(case: Case, scratch: Path) -> str:
    ours, facts = built_kernels(case, scratch)
    theirs = kernels_of_torchs_builder(case, scratch / "peer")
    require(theirs, "torch's builder gave no kernels to compare with")
    require(theirs <= ours, f"{len(theirs - ours)} of torch's {len(theirs)} kernels are missing")
    return f"{facts}; it has all {len(theirs)} that torch's builder gives"


def kernels_of_torchs_builder(case: Case, folder: Path) -> set[str]:
    """Run torch's own build, but only its host passes: they make a stub for every kernel, in a tenth of the time."""
    with open_source(case.source, Request()) as root:
        shutil.copytree(root, folder)
    for header in folder.rglob("*.cuh"):  # torch has no bridge for this, and on HIP 7 would give no kernels at all
        header.write_text(header.read_text().replace(" HIPCUB_WARP_THREADS\n", " HIPCUB_DEVICE_WARP_THREADS\n"))
    host_only = {"HIPCC_COMPILE_FLAGS_APPEND": "--cuda-host-only -O0 -w", "HIP_PLATFORM": "amd"}
    environment = {**os.environ, **host_only, "HIP_ARCHITECTURES": case.targets[0]}
    command = [sys.executable, "setup.py", "build_ext"]  # unlike bdist_wheel, this never looks for a prebuilt wheel
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    objects = sorted(folder.glob("build/**/*.o"))
    require(len(objects) > len(list(folder.glob("csrc/**/*.cu"))), f"torch's builder failed:\n{done.stdout[-2000:]}")
    symbols = subprocess.run(["nm", "--defined-only", "-j", *objects], capture_output=True, text=True, check=True)
    stub = re.compile(r"(\d+)(__device_stub__)")
    stubs = filter(stub.search, symbols.stdout.split())
    return {stub.sub(lambda match: str(int(match[1]) - len(match[2])), name) for name in stubs}


def is_refused(case: Case, scratch: Path) -> str:
    with open_source(case.source, Request()) as root:
        began = time.monotonic()
        message = rocmbuild("wheel", root, "--targets", ",".join(case.targets), "-w", scratch, status=1).stderr
        seconds = time.monotonic() - began
    require(all(word in message for word in case.words), f"the refusal lacks one of {case.words}:\n{message}")
    require(seconds < case.seconds, f"the refusal took {seconds:.0f} s")
    return (
        f"refused for {' and '.join(case.targets)} {seconds:.1f} s after unpacking, naming {' and '.join(case.words)}"
    )


def compiles_samples(case: Case, scratch: Path) -> str:
    """The whole build takes days of CPU, so compile the plainest kernel of each generator with the Plan's flags."""
    request = Request(command_line={"targets": ",".join(case.targets)})
    with open_source(case.source, request) as root, planned_any(survey(root, request), request) as plan:
        assert isinstance(plan, Plan)
        (planned,) = plan.extensions
        generated = [source for source in planned.extension.sources if source.parent.name == "build"]
        require(len(generated) > 2700, f"the plan lists only {len(generated)} generated sources")
        generators = ("fmha_fwd_d32_", "fmha_fwd_appendkv_d32_", "fmha_fwd_splitkv_d32_", "fmha_bwd_dot_do_o_d32_")
        # In a file's name, `_nbias` or `_nmask` is a feature that it leaves out.
        generated.sort(key=lambda source: (-source.name.count("_n"), source.name))
        samples = tuple(next(source for source in generated if source.name.startswith(stem)) for stem in generators)
        sample = replace(planned, extension=replace(planned.extension, sources=samples))
        (library,) = map(read_library, build_libraries(replace(plan, extensions=(sample,))).values())
    require(len(library.kernels) >= len(samples), f"{len(samples)} files gave {len(library.kernels)} kernels")
    return f"the plan lists {len(generated):,} generated sources; {len(samples)} compile, one from each generator"


CASES = {
    "causal-conv1d": Case("causal-conv1d==1.7.0", matches_torch, BOTH, ("causal_conv1d",)),
    "mamba-2.2.4": Case("mamba-ssm==2.2.4", is_refused, words=("csrc/", "mamba@v2.2.4")),
    "mamba-2.2.5": Case("mamba-ssm==2.2.5", matches_torch, BOTH, ("selective_scan_cuda",)),
    "mamba-2.3.2": Case("mamba-ssm==2.3.2.post1", matches_torch, BOTH, ("selective_scan_cuda",)),
    "flash-attn": Case("flash-attn==2.8.3", compiles_samples, ("gfx942",)),
    "flash-attn-radeon": Case("flash-attn==2.8.3", is_refused, words=("rocmbuild-kernels", "Triton"), seconds=10),
    "ctransformers": Case("ctransformers==0.2.27", builds, packages=("libhipblas-dev", "librocblas-dev")),
    "bitsandbytes": Case(
        "git+https://github.com/bitsandbytes-foundation/bitsandbytes",
        builds,
        BOTH,
        packages=("libhipblas-dev", "librocblas-dev", "libhipblaslt-dev", "libhiprand-dev"),
    ),
    "transformer-engine": Case(
        "git+https://github.com/ROCm/TransformerEngine@ac80527",
        is_refused,
        ("gfx942",),
        words=("cannot be built", "Composable Kernel"),
        seconds=10,
    ),
    "spatial-correlation-sampler": Case(
        "spatial-correlation-sampler==0.5.0", builds, imports=("spatial_correlation_sampler",)
    ),
    "torchsort": Case("torchsort==0.1.10", builds, imports=("torchsort.isotonic_cuda",)),
    "diso": Case("diso==0.1.4", builds, imports=("diso",)),
    "torch-spline-conv": Case("torch-spline-conv==1.2.2", builds, imports=("torch_spline_conv",)),
    "warp-rnnt": Case("warp-rnnt==0.7.0", builds),  # importing it needs pkg_resources, which setuptools has dropped
    "inplace-abn": Case("inplace-abn==1.1.0", builds, imports=("inplace_abn",)),
    "nerfacc": Case("nerfacc==0.5.3", builds),
    "causal-conv1d-torch-2.9": Case("causal-conv1d==1.7.0", builds, imports=("causal_conv1d",), older_torch=True),
}


def cpu_seconds() -> float:
    usages: list[Any] = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return float(sum(usage.ru_utime + usage.ru_stime for usage in usages))


def run(name: str, case: Case) -> bool:
    if case.packages:
        subprocess.run([CHECKOUT / "dev", "add", *case.packages], check=True, stdout=sys.stderr)
    before = cpu_seconds()
    with tempfile.TemporaryDirectory(prefix="compat-") as scratch:
        try:
            passed, result = True, case.check(case, Path(scratch))
        except (Unmet, BuildError) as unmet:
            passed, result = False, str(unmet)
    print(f"{'ok' if passed else 'FAILED'}: {name} ({cpu_seconds() - before:.0f} s of CPU): {result}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev compat", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="NAME[=CHECKOUT]", help=", ".join(CASES))
    chosen = {}
    for name, _, checkout in (text.partition("=") for text in parser.parse_args().cases or CASES):
        if name not in CASES:
            parser.error(f"no case is named {name!r}; use one of: {', '.join(CASES)}")
        chosen[name] = replace(CASES[name], source=checkout or CASES[name].source)
    results = [run(name, case) for name, case in chosen.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
