// Vector operations as tables of one-lane functions. The types of a function say how its operands are read.
#pragma once

#include "isa/instruction.h"

namespace emu {

constexpr int kMaxSources = 4;
constexpr int kBatch = 32;  // lanes in one call; a fixed count lets the host compiler vectorise tightly

struct Input {
  const u32 *low, *high;
};

struct Output {
  alignas(64) Lanes low, high, flag;
};

// A result together with one bit for a lane mask, such as a carry.
template <class T>
struct Flagged {
  T value;
  bool flag;
};

struct Operation {
  const char* names;  // the spellings of all generations
  void (*apply)(const Input* sources, Output* __restrict output, int first_lane);
  Type result;  // None for a comparison
  bool flagged;
  int arity;
  Type sources[kMaxSources];
};

struct Operations {
  const Operation *first, *last;

  template <int N>
  constexpr Operations(const Operation (&table)[N]) : first(table), last(table + N) {}
  const Operation* begin() const { return first; }
  const Operation* end() const { return last; }
};

extern const Operations kIntegerOperations, kFloatOperations, kConversions, kComparisons;
// Integer instructions with the `clamp` modifier.
extern const Operations kSaturatingOperations;

namespace detail {

template <class T>
[[gnu::always_inline]] inline T load(Input input, long lane) {
  if constexpr (sizeof(T) == 8) return as<T>(input.low[lane] | u64(input.high[lane]) << 32);
  else if constexpr (sizeof(T) == 4) return as<T>(input.low[lane]);
  else return as<T>(u16(input.low[lane]));
}

template <class T>
struct Result {
  static constexpr Type type = type_of<T>;
  static constexpr bool flagged = false;
  static void store(Output* output, long lane, T value) {
    if constexpr (sizeof(T) == 8) output->low[lane] = as<u64>(value), output->high[lane] = as<u64>(value) >> 32;
    else if constexpr (sizeof(T) == 4) output->low[lane] = as<u32>(value);
    else output->low[lane] = as<u16>(value);
  }
};

template <>
struct Result<bool> {
  static constexpr Type type = Type::None;
  static constexpr bool flagged = true;
  static void store(Output* output, long lane, bool value) { output->flag[lane] = value; }
};

template <class T>
struct Result<Flagged<T>> {
  static constexpr Type type = type_of<T>;
  static constexpr bool flagged = true;
  static void store(Output* output, long lane, Flagged<T> result) {
    Result<T>::store(output, lane, result.value);
    output->flag[lane] = result.flag;
  }
};

template <class, int... Index>
struct Apply {
  template <class F, class R, class... Source>
  static void to(const Input* sources, Output* __restrict output, int first_lane) {
    for (long i = 0; i < kBatch; ++i)
      Result<R>::store(output, first_lane + i, F{}(load<Source>(sources[Index], first_lane + i)...));
  }
};

template <class F, class R, class... Source>
constexpr Operation describe(const char* names, R (F::*)(Source...) const) {
  constexpr int arity = sizeof...(Source);
  auto apply = __make_integer_seq<Apply, int, arity>::template to<F, R, Source...>;
  return {names, apply, Result<R>::type, Result<R>::flagged, arity, {type_of<Source>...}};
}

}  // namespace detail

template <class F>
constexpr Operation op(const char* names, F) {
  return detail::describe<F>(names, &F::operator());
}

}  // namespace emu
