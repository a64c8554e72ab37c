"""Cold and warm builds of real packages, beside torch's `cpp_extension`, from their unedited sdists.

    ./dev bench build_speed [PACKAGE...]

Run it on an idle machine. Both builders get the same cores, target, torch and compiler. The two cold builds
take turns of a few seconds, as a virtual machine's speed can drift by more than they differ.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from turns import Run, take_turns

from rocmbuild.binary import Kernel, read_bundles, read_code_object, read_library
from rocmbuild.settings import Request
from rocmbuild.sources import open_source


@dataclass(frozen=True)
class Package:
    requirement: str
    target: str
    force_build: str  # without this variable, its setup.py downloads a wheel
    goal: float  # the speed-up that is aimed at


PACKAGES = {
    "causal-conv1d": Package("causal-conv1d==1.7.0", "gfx942", "CAUSAL_CONV1D_FORCE_BUILD", 1.7),
    "mamba-ssm": Package("mamba-ssm==2.3.2.post1", "gfx1100", "MAMBA_FORCE_BUILD", 1.2),
}


def kernels_in(folder: Path) -> dict[Kernel, bytes]:
    """Each kernel of the wheel in this folder, with its machine code."""
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        libraries = [read_library(wheel.read(name)).elf for name in wheel.namelist() if name.endswith(".so")]
    sections = (elf.section_data(section) for elf in libraries if (section := elf.section(".hip_fatbin")))
    images = (image for data in sections for bundle in read_bundles(data) for _, image in bundle.entries)
    return {kernel: code for image in images for kernel, code in machine_code(image)}


def machine_code(image: memoryview) -> Iterator[tuple[Kernel, bytes]]:
    found = read_code_object(image)
    symbols = {symbol.name: symbol for symbol in found.elf.symbols()}
    for kernel in found.kernels:
        symbol = symbols[kernel.name]
        section = found.elf.sections[symbol.section]
        yield kernel, bytes(found.elf.section_data(section)[symbol.value - section.address :][: symbol.size])


def peer_chain(peer: Run) -> float:
    """Its jobs are whole files, so its longest chain is its slowest file."""
    rows = (line.split("\t") for line in next(peer.cwd.rglob(".ninja_log")).read_text().splitlines()[1:])
    jobs = ((Path(output).stat().st_mtime, (int(end) - int(start)) / 1000) for start, end, _, output, _ in rows)
    return max(peer.time_between(ended - length, ended) for ended, length in jobs)


def compare(package: Package, jobs: int, work: Path, *, in_a_row: bool) -> None:
    with open_source(package.requirement, Request()) as source:
        for name in ("peer", "cold", "again", "cached"):
            shutil.copytree(source, work / name, copy_function=shutil.copy)

    def ours(tree: str, build_dir: str) -> Run:
        command = [sys.executable, "-m", "rocmbuild", "wheel", ".", "-w", str(work / f"{tree}-dist"), "--timings"]
        command += [f"--targets={package.target}", f"--jobs={jobs}", f"--build-dir={work / build_dir}"]
        return Run([*command, f"--cache={work / 'cache'}"], work / tree, work / f"{tree}.log")

    cold, again, cached = ours("cold", "build"), ours("again", "build"), ours("cached", "new-build")
    variables = {package.force_build: "TRUE", "HIP_ARCHITECTURES": package.target, "HIP_PLATFORM": "amd"}
    command = [sys.executable, "setup.py", "bdist_wheel"]
    peer = Run(command, work / "peer", work / "peer.log", {**variables, "MAX_JOBS": str(jobs)}, package.goal)
    for runs in [(cold,), (peer,)] if in_a_row else [(cold, peer)]:
        take_turns(*runs)
    trace = json.loads(next((work / "build").glob("*/trace.json")).read_text())
    chain = trace["otherData"]["longest_chain_s"] * cold.share
    print(*cold.log_lines, f"It ran for {cold.share:.0%} of the times above.\n", sep="\n", flush=True)
    take_turns(again)
    take_turns(cached)

    print(f"{package.requirement} for {package.target}, {jobs} jobs")
    print(f"{'':34}{'wall':>9}{'CPU':>9}{'busy':>6}{'log lines':>11}")
    rows = {"cpp_extension, cold": peer, "rocmbuild, cold": cold}
    for name, run in (rows | {"  fresh source folder": again, "  and fresh build folder (ccache)": cached}).items():
        print(f"{name:34}{run.wall:7.1f} s{run.cpu:7.1f} s{run.cpu / run.wall / jobs:6.0%}{len(run.log_lines):11}")
    print(f"cold: {peer.wall / cold.wall:.2f} times as fast, with {cold.cpu / peer.cpu:.0%} of the CPU time")
    print(f"rebuilds: {again.wall / cold.wall:.1%} and {cached.wall / cold.wall:.1%} of cold")
    print(f"longest chain of jobs: {chain:.0f} s against {peer_chain(peer):.0f} s")
    theirs, mine = kernels_in(work / "peer/dist"), kernels_in(work / "cold-dist")
    names = len({kernel.name for kernel in theirs} & {kernel.name for kernel in mine})
    print(f"kernels: the peer has {len(theirs)}, and we have {names} of them")
    print(f"  with the same registers, LDS, spills and scratch: {len(theirs.keys() & mine.keys())}")
    print(f"  and with the same machine code, byte for byte: {len(theirs.items() & mine.items())}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help=f"default: {', '.join(PACKAGES)}")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--in-a-row", action="store_true", help="run one cold build after the other, not in turns")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and keep it")
    args = parser.parse_args()
    if unknown := set(args.packages) - set(PACKAGES):
        parser.error(f"unknown package {min(unknown)}; choose from {', '.join(PACKAGES)}")
    for name in args.packages or PACKAGES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(PACKAGES[name], args.jobs, (args.keep or Path(scratch)).resolve() / name, in_a_row=args.in_a_row)


if __name__ == "__main__":
    main()
