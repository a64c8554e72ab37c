# Builds labelled wheels with no GPU. To use it in another project, change SOURCE, BACKEND and the targets.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  SOURCE: ./csrc
  BACKEND: . # where pip gets rocmbuild: this checkout, or a git URL
  ROCMBUILD_CACHE: /tmp/compile-cache

defaults:
  run:
    shell: bash

jobs:
  wheels:
    name: ROCm ${{ matrix.rocm }}
    runs-on: ubuntu-24.04
    container: rocm/dev-ubuntu-22.04:${{ matrix.rocm }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        rocm: ["6.4.3", "7.2"] # a wheel serves one HIP major
    steps:
      - name: Install the tools
        run: |
          apt-get update
          apt-get install -y --no-install-recommends ca-certificates ccache g++ git python3-dev python3-venv zstd
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
      - uses: actions/cache@v4
        with:
          path: ${{ env.ROCMBUILD_CACHE }}
          key: compile-${{ matrix.rocm }}-${{ github.sha }}
          restore-keys: compile-${{ matrix.rocm }}-
      - name: Install rocmbuild
        run: |
          python3 -m venv /tmp/venv
          /tmp/venv/bin/pip install "$BACKEND"
          echo /tmp/venv/bin >> "$GITHUB_PATH"
      # A project that links torch makes a venv for each torch here, and names each below with --python.
      - name: Build
        run: |
          SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
          export SOURCE_DATE_EPOCH
          rocmbuild matrix "$SOURCE" -w wheelhouse --manylinux --targets 'gfx90a;gfx942' --targets 'gfx1100;gfx1201'
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-rocm-${{ matrix.rocm }}
          path: wheelhouse/*.whl
          if-no-files-found: error
