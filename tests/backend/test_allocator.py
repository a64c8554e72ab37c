"""The allocator that clang is given is a correct malloc, changes nothing that is made, and is never needed."""

import os
import subprocess
from pathlib import Path

import pytest
from backend_helpers import kernel, library_bytes, pyproject

from rocmbuild.compile import allocator

CHURN = r"""
#include <malloc.h>
#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <random>
#include <thread>
#include <vector>

struct Held { unsigned char* at; size_t size; unsigned char fill; bool from_new; };
bool holds(const unsigned char* at, size_t size, unsigned char fill) {
  return std::all_of(at, at + size, [&](unsigned char byte) { return byte == fill; });
}

// Objects that overlap, or are handed out twice, spoil each other's fill.
void churn(std::vector<Held>& held, unsigned seed) {
  std::mt19937 random(seed);
  for (int step = 0; step < 200000; step++) {
    Held& slot = held[random() % held.size()];
    assert(holds(slot.at, slot.size, slot.fill));
    size_t size = 1 + random() % (step % 50 ? 600 : 20000), alignment = 16;
    unsigned way = random() % 6;
    if (way == 0 && !slot.from_new) {
      slot.at = static_cast<unsigned char*>(realloc(slot.at, size));
      assert(holds(slot.at, std::min(size, slot.size), slot.fill));
    } else {
      slot.from_new ? delete[] slot.at : free(slot.at);
      void* at = way == 1 ? calloc(size, 1) : way == 2 ? new unsigned char[size] : way == 3 ? nullptr : malloc(size);
      if (way == 3) assert(!posix_memalign(&at, alignment = 8 << random() % 6, size));
      slot.at = static_cast<unsigned char*>(at);
      assert(way != 1 || holds(slot.at, size, 0));
      slot.from_new = way == 2;
    }
    assert(uintptr_t(slot.at) % alignment == 0 && malloc_usable_size(slot.at) >= size);
    memset(slot.at, slot.fill = random(), slot.size = size);
  }
}

// However they were freed, objects come back in runs of rising addresses, and the heap does not grow.
bool reuses_in_order() {
  std::vector<void*> first(20000), second(20000);
  for (auto& at : first) at = malloc(720);
  std::shuffle(first.begin(), first.end(), std::mt19937(1));
  for (auto at : first) free(at);
  for (auto& at : second) at = malloc(720);
  size_t falls = 0;
  for (size_t i = 1; i < second.size(); i++) falls += second[i] < second[i - 1];
  void* highest = *std::max_element(first.begin(), first.end());
  return falls < 400 && std::count_if(second.begin(), second.end(), [&](void* at) { return at > highest; }) < 100;
}

int main() {
  bool is_ours = malloc_usable_size(malloc(1)) == 16;
  assert(!is_ours || reuses_in_order());
  std::vector<Held> mine(20000), theirs(20000);
  for (unsigned round = 0; round < 3; round++) {
    std::thread other([&] { churn(theirs, 10 + round); });
    churn(mine, round);
    other.join();
    mine.swap(theirs);  // so each thread frees what the other made
  }
  volatile size_t half = SIZE_MAX / 2;
  assert(!calloc(half + 2, 2) && !malloc(half) && !operator new(half, std::nothrow));
  puts(is_ours ? "ours" : "glibc's");
}
"""


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    source = Path(allocator.__file__).with_suffix(".c")
    strict = ["-O2", "-fno-builtin", "-Wall", "-Werror"]
    subprocess.run(["clang", *strict, "-shared", "-fPIC", source, "-o", folder / "allocator.so"], check=True)
    subprocess.run(["g++", *strict[:2], "-xc++", "-", "-o", folder / "churn"], input=CHURN, text=True, check=True)
    return folder


@pytest.mark.parametrize(("limit", "served_by"), [("unlimited", "ours"), ("3000000", "glibc's")])
def test_it_is_a_malloc_on_every_thread_and_leaves_a_limited_address_space_alone(churn, limit, served_by):
    script = f"ulimit -v {limit} && LD_PRELOAD=./allocator.so exec ./churn"
    ran = subprocess.run(["sh", "-c", script], cwd=churn, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr, ran.stdout.strip()) == (0, "", served_by)


@pytest.fixture
def watched_build(write_project, build, tmp_path_factory, tmp_path):
    """Builds from nothing. Gives the library, and whether the loader ever gave a compile the allocator."""
    root = write_project({"pyproject.toml": pyproject(), "k.hip": kernel()})

    def run(*options, **variables):
        folder = tmp_path_factory.mktemp("watched")
        variables |= {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(folder / "loader")}
        result = build(root, "--cache=off", "--build-dir", folder / "build", *options, env=variables)
        logs = (log.read_bytes() for log in folder.glob("loader.*"))
        return library_bytes(result), any(b"init: ../compiled/allocator.so" in log for log in logs)

    return run


@pytest.mark.skipif(os.environ.get("ROCMBUILD_DEV_TOOLCHAIN") == "bookworm", reason="HIP 5.2 is refused")
@pytest.mark.toolchains
def test_clang_gets_it_unless_the_user_says_otherwise_and_makes_the_same_code(watched_build):
    library, used = watched_build()
    assert used
    assert watched_build(LD_PRELOAD="") == watched_build("--launcher=env") == (library, False)
    assert not watched_build("--split=off")[1]


def test_a_damaged_one_is_made_again_and_a_build_does_without_one_that_cannot_be_made(watched_build, tmp_path):
    home = {"XDG_CACHE_HOME": str(tmp_path / "a cache")}
    first = watched_build(**home)
    (file,) = (tmp_path / "a cache/rocmbuild/allocator").iterdir()
    for damaged in (file.read_bytes()[:5000], b"no library"):
        file.write_bytes(damaged)
        assert watched_build(**home) == first == (first[0], True)
    file.unlink()
    file.parent.rmdir()
    file.parent.touch()
    assert watched_build(**home) == (first[0], False)
