// A tensor as the C ABI passes it. Entry, in _library.py, packs these layouts.
#pragma once

#include "common/memory.h"

namespace rocmbuild {

enum class DType : int64_t { kFloat32, kFloat16, kBFloat16, kOther };

// A tensor without its strides. An optional argument that was left out has null data.
struct Buffer {
  void* data;
  DType dtype;

  HOST_DEVICE explicit operator bool() const { return data != nullptr; }

  int element_bytes() const { return dtype == DType::kFloat32 ? 4 : 2; }  // Of the three float types.

  template <typename T>
  HOST_DEVICE T* as() const {
    return static_cast<T*>(data);
  }

  // Float access at run-time dtype, for data that is read too seldom to deserve a template parameter.
  DEVICE float read(int64_t offset) const {
    if (dtype == DType::kFloat32) return as<float>()[offset];
    const uint16_t bits = as<uint16_t>()[offset];
    return dtype == DType::kFloat16 ? to_float(Half{bits}) : to_float(BFloat16{bits});
  }

  DEVICE void write(int64_t offset, float value) const {
    if (dtype == DType::kFloat32) {
      as<float>()[offset] = value;
    } else {
      as<uint16_t>()[offset] =
          dtype == DType::kFloat16 ? from_float<Half>(value).bits : from_float<BFloat16>(value).bits;
    }
  }
};

template <int Rank>
struct View : Buffer {
  int64_t stride[Rank];  // In elements.

  // Trailing indices that are left out count as zero.
  template <typename... Index>
  HOST_DEVICE int64_t offset(Index... index) const {
    static_assert(sizeof...(Index) <= Rank, "more indices than axes");
    int64_t sum = 0;
    int axis = 0;
    ((sum += index * stride[axis++]), ...);
    return sum;
  }

  template <typename T, typename... Index>
  HOST_DEVICE T* at(Index... index) const {
    return as<T>() + offset(index...);
  }

  template <typename... Index>
  DEVICE float get(Index... index) const {
    return read(offset(index...));
  }
};

// Whether each run along the last axis starts at a multiple of 16 bytes.
template <int Rank>
bool has_aligned_rows(const View<Rank>& view) {
  for (int axis = 0; axis < Rank - 1; ++axis) {
    if (view.stride[axis] * view.element_bytes() % 16) return false;
  }
  return is_aligned(view.data, 16);
}

template <int Rank>
bool allows_wide_access(const View<Rank>& view) {
  return view.stride[Rank - 1] == 1 && has_aligned_rows(view);
}

// Calls body with a value of the element type: with_type(dtype, [&](auto zero) { using T = decltype(zero); }).
template <typename Body>
auto with_type(DType dtype, Body body) {
  if (dtype == DType::kFloat32) return body(float{});
  return dtype == DType::kFloat16 ? body(Half{}) : body(BFloat16{});
}

}  // namespace rocmbuild
