"""Runs gfx machine code on the CPU, behind a stand-in HIP runtime.

`session` starts a program with that runtime preloaded, `runtime` compiles it from the C++ in `native/`, and `loader`
prepares each code object for it. In `native/`, `hip/` is the HIP API, `gpu/` runs a launch, and `isa/` an instruction.
"""
