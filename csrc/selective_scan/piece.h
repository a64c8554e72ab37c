// Loads and stores at a dtype that is known only at run time, for the decode step, whose tensors each have their own.
#pragma once

#include "common/memory.h"
#include "common/view.h"

namespace rocmbuild::scan {

constexpr int kWidePiece = 8;

// Count consecutive elements of any dtype, where Count is 1, or kWidePiece at an aligned address. Loading and widening
// are separate steps, so that all of a thread's loads are in flight together.
template <int Count>
class Piece;

template <>
class Piece<1> {
 public:
  DEVICE void fetch(const Buffer& from, int64_t offset) {
    if (from) bits_ = from.dtype == DType::kFloat32 ? from.as<uint32_t>()[offset] : from.as<uint16_t>()[offset];
  }

  DEVICE float value(const Buffer& from) const {
    if (from.dtype == DType::kFloat16) return to_float(Half{static_cast<uint16_t>(bits_)});
    return bit_cast<float>(bits_ << (from.dtype == DType::kBFloat16 ? 16 : 0));
  }

  DEVICE void unpack(const Buffer& from, float* values) const { values[0] = value(from); }
  static DEVICE void store(const Buffer& to, int64_t offset, const float* values) { to.write(offset, values[0]); }

 private:
  uint32_t bits_ = 0;
};

template <>
class Piece<kWidePiece> {
 public:
  DEVICE void fetch(const Buffer& from, int64_t offset) {
    const bool narrow = from.dtype != DType::kFloat32;
    const float* words = reinterpret_cast<const float*>(from.as<char>() + (offset << (narrow ? 1 : 2)));
    low_ = Packed<float, 4>::load(words);
    if (!narrow) high_ = Packed<float, 4>::load(words + 4);
  }

  DEVICE void unpack(const Buffer& from, float* values) const {
    if (from.dtype == DType::kFloat16) return bit_cast<Packed<Half, kWidePiece>>(low_).unpack(values);
    if (from.dtype == DType::kBFloat16) return bit_cast<Packed<BFloat16, kWidePiece>>(low_).unpack(values);
    low_.unpack(values);
    high_.unpack(values + 4);
  }

  static DEVICE void store(const Buffer& to, int64_t offset, const float* values) {
    if (to.dtype == DType::kFloat16) return Packed<Half, kWidePiece>::pack(values).store(to.as<Half>() + offset);
    if (to.dtype == DType::kFloat32) return Packed<float, kWidePiece>::pack(values).store(to.as<float>() + offset);
    Packed<BFloat16, kWidePiece>::pack(values).store(to.as<BFloat16>() + offset);
  }

 private:
  Packed<float, 4> low_{}, high_{};
};

}  // namespace rocmbuild::scan
