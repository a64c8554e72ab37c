// rocmbuild includes this first in every C++ file of an extension that uses HIP.
#pragma once

// HIP defines `__noinline__` as a macro, which breaks newer libstdc++'s <format> unless that comes first.
#if __cplusplus >= 202002L && __has_include(<format>)
#include <version>
#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE >= 15
#include <format>
#endif
#endif

// One command that compiles targets of both wave sizes cannot define this for each, so each device pass does.
#if defined(__HIP_DEVICE_COMPILE__) && !defined(ROCMBUILD_WARP_SIZE)
#if defined(__GFX8__) || defined(__GFX9__)
#define ROCMBUILD_WARP_SIZE 64
#else
#define ROCMBUILD_WARP_SIZE 32
#endif
#undef ROCM_WARP_SIZE
#define ROCM_WARP_SIZE ROCMBUILD_WARP_SIZE
#endif

// The host pass parses kernels too. Where the targets differ in wave size it has no macro, and finds these objects
// instead: a kernel that uses them still parses, and a host function that uses them is an error.
#if defined(__HIP__) && !defined(ROCMBUILD_WARP_SIZE)
struct rocmbuild_warp_size_differs_between_targets {
  __attribute__((device)) constexpr operator int() const { return 64; }
};
static constexpr rocmbuild_warp_size_differs_between_targets ROCMBUILD_WARP_SIZE{};
#ifndef ROCM_WARP_SIZE
static constexpr rocmbuild_warp_size_differs_between_targets ROCM_WARP_SIZE{};
#endif
// `__launch_bounds__` expands to this attribute, which takes integers and no objects.
#define amdgpu_flat_work_group_size(least, most) amdgpu_flat_work_group_size(+(least), +(most))
#endif
