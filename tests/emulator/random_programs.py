"""Seeded random functions, for clang to compile for both the host and the device.

Every operation has one right answer, so the two must agree bit for bit. Each function is run twice on the device: with
different inputs in each lane, for the vector unit, and with one set of inputs for a wave, for the scalar unit.
"""

import random
import re

import numpy as np

INTEGERS = ("i8", "u8", "i16", "u16", "i32", "u32", "i32", "u32", "i64", "u64")
FLOATS = ("f16", "f32", "f32", "f64")
PAIRS = {"i16x2": "i16", "u16x2": "u16", "f16x2": "f16", "f32x2": "f32"}
INPUTS, OUTPUTS = 8, 24

PRELUDE = """
#include <hip/hip_runtime.h>
using i8 = int8_t; using u8 = uint8_t; using i16 = int16_t; using u16 = uint16_t;
using i32 = int32_t; using u32 = uint32_t; using i64 = int64_t; using u64 = uint64_t;
using f16 = _Float16; using f32 = float; using f64 = double;
template <class T> using Two = T __attribute__((ext_vector_type(2)));
using i16x2 = Two<i16>; using u16x2 = Two<u16>; using f16x2 = Two<f16>; using f32x2 = Two<f32>;
#define BOTH __host__ __device__ __attribute__((always_inline)) inline

// Signalling NaNs and the payloads of quiet ones are not portable, so inputs have neither and results lose them.
template <class T> BOTH T take(u64 bits) { T x; __builtin_memcpy(&x, &bits, sizeof x); return x != x ? T(1) : x; }
template <class T> BOTH u64 give(T x) { u64 bits = 0; __builtin_memcpy(&bits, &x, sizeof x); return x != x ? 1 : bits; }
template <class T> BOTH T divisor(T x) { return x == 0 || x == T(-1) ? 3 : x; }
template <class T> BOTH T to_integer(f64 x) { return x > (T(-1) < 0 ? -1 : 0) * f64(1ull << (8 * sizeof(T) - 1)) &&
                                                     x < f64(1ull << (8 * sizeof(T) - 1)) ? T(x) : 7; }
"""

KERNELS = """
extern "C" __global__ void lanes_{n}(const u64* in, u64* out) {{
  function_{n}(in + {inputs} * threadIdx.x, out + {outputs} * threadIdx.x);
}}
extern "C" __global__ void waves_{n}(const u64* __restrict__ in, u64* __restrict__ out) {{
  function_{n}(in + {inputs} * blockIdx.x, out + {outputs} * blockIdx.x);
}}
extern "C" hipError_t host_{n}(const u64* in, u64* out, int rows) {{
  for (int row = 0; row < rows; ++row) function_{n}(in + {inputs} * row, out + {outputs} * row);
  return hipSuccess;
}}
"""

# a, b and c are values of the result's type T, k is a constant, n a bit count below the width, and p a condition.
PLACEHOLDER = re.compile(r"\b[abcknpTW]\b")
COMMON = ("a + b", "a - b", "a * b", "-a", "a + k", "a * k", "k - a", "p ? a : b", "p ? a : T(k)")
# The 24-bit product has 32 bits, because clang 22 loses the mask in a 64-bit one.
INTEGER = (
    *COMMON,
    *("a / divisor(b)", "a % divisor(b)", "a / divisor(T(k))", "a * b + c", "a + b + c", "a & b", "a | b", "a ^ b"),
    *("~a", "a & k", "a | k", "(a & b) | (~a & c)", "(a ^ b) + c", "~(a ^ b)", "a | b | c", "(a & b) ^ c", "a & ~b"),
    *("u64(a) << n", "a >> n", "u64(a) << (b & (W - 1))", "a >> (b & (W - 1))", "(u64(a) << n) + b", "a + T(p)"),
    *("(u64(a) << n) | b", "(a >> n) & 0x1f", "T(u64(a) << n) >> (W - 3)", "E(min)(a, b)", "E(max)(a, b)", "a - T(p)"),
    *("E(max)(E(min)(a, b), c)", "E(min)(E(min)(a, b), c)", "E(min)(E(max)(a, T(3)), T(99))", "a < 0 ? -a : a"),
    *("a > b ? a - b : b - a", "__builtin_popcountll(a)", "u32(a) ? __builtin_clz(a) : -1", "__builtin_bswap32(a)"),
    *("a ? __builtin_ctzll(a) : 64", "__builtin_bitreverse32(a)", "__builtin_rotateleft32(a, b)"),
    *("u64(u32(a)) * u32(b) >> 32", "i64(i32(a)) * i32(b) + c", "u32(a & 0xffffff) * u32(b & 0xffff) + c"),
    *("(u32(a) & 0xff00) | (u32(b) >> 24) | (u32(c) << 16)", "i8(a >> n) + u8(b >> n)"),
)
SATURATING = ("E(add_sat)(a, b)", "E(sub_sat)(a, b)")
FLOAT = (
    *COMMON,
    *("a / b", "E(fma)(a, b, c)", "E(fma)(-a, E(abs)(b), c)", "E(fma)(a, T(k), c)", "E(fma)(a, b, T(k))"),
    *("E(abs)(a) - b", "E(sqrt)(E(abs)(a))", "E(floor)(a)", "E(ceil)(a)", "E(trunc)(a)", "E(rint)(a)", "E(round)(a)"),
    *("__builtin_isfinite(a) ? a : b", "__builtin_isnormal(a) ? b : c"),
    # Adding zero hides which of +0 and -0 a minimum chose.
    *("E(min)(a, b) + T(0)", "E(max)(E(max)(a, b), c) + T(0)", "E(min)(E(max)(a, T(0)), T(1)) + T(0)"),
)
# Not for f16: for gfx11, clang 22 drops a sign that is in a scalar register.
COPYSIGN = ("E(copysign)(a, b == b ? b : T(1))",)
PAIR = ("a + b", "a - b", "a * b", "a.yx + b", "a.xx * b.yx", "-a * b.yy", "a + T(k)", "T{a.y, b.x}")
INTEGER_PAIR = (*PAIR, "E(min)(a, b)", "E(max)(a.yx, b)", "a >> (b & 15)", "a * b + c", *SATURATING)
FLOAT_PAIR = (*PAIR, "E(fma)(a, b.yx, -c)", "E(fma)(a.xx, T(k), c)")


class Function:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.values = [], {}
        self.types = self.random.sample(INTEGERS, 3) + self.random.sample(FLOATS, 2) + [self.random.choice([*PAIRS])]

    def source(self, name):
        for slot in range(OUTPUTS):
            kind = self.random.choice(self.types)
            value = self.define(kind, self.expression(kind))
            self.add_control_flow(kind, value)
            result = f"give({value}.x) << 32 | give({value}.y)" if kind in PAIRS else f"give({value})"
            self.lines.append(f"out[{slot}] = {result};")
        return (
            f"BOTH void {name}(const u64* __restrict__ in, u64* __restrict__ out) {{\n" + "\n".join(self.lines) + "\n}"
        )

    def add_control_flow(self, kind, value):
        chance = self.random.random()
        if chance < 0.25:
            rounds = f"for (int i = in[{self.random.randrange(INPUTS)}] % 5; i > 0; --i)"
            head = rounds if chance < 0.1 else f"if ({self.condition()})"
            self.lines.append(f"{head} {value} = {self.expression(kind, first=value)};")

    def define(self, kind, expression):
        name = f"x{len(self.lines)}"
        self.lines.append(f"{kind} {name} = {expression};")
        self.values.setdefault(kind, []).append(name)
        return name

    def value(self, kind):
        chance = self.random.random()
        if kind in self.values and chance < 0.5:
            return self.random.choice(self.values[kind])
        if kind in PAIRS:
            return self.define(kind, f"{{{self.value(PAIRS[kind])}, {self.value(PAIRS[kind])}}}")
        others = [other for other in self.values if other != kind]
        if others and chance < 0.7:
            return self.define(kind, self.converted(self.random.choice(others), kind))
        shift = self.random.choice((0, 0, 8, 16, 32)) if kind in INTEGERS else {"f16": 48, "f32": 32, "f64": 0}[kind]
        return self.define(kind, f"take<{kind}>(in[{self.random.randrange(INPUTS)}] >> {shift})")

    def converted(self, source, kind):
        value = self.random.choice(self.values[source]) + (self.random.choice((".x", ".y")) if source in PAIRS else "")
        if kind in INTEGERS and source.startswith("f"):
            return f"to_integer<{kind}>({value})"
        return f"f16(f32({value}))" if kind == "f16" else f"{kind}({value})"

    def constant(self, kind):
        if kind.startswith("f"):
            return f"{kind[:3]}({self.random.choice((0.5, 1, -2, 4, 0.15915494, 3, -0.3, 1000.5))})"
        magnitude = self.random.choice((4, 6, 15, 16, 31, 32, 40))
        return f"{PAIRS.get(kind, kind)}({self.random.randint(-(2**magnitude), 2**magnitude)}ll)"

    def condition(self):
        kind = self.random.choice(self.types[:5])
        right = self.value(kind) if self.random.random() < 0.7 else self.constant(kind)
        negation, left = self.random.choice(("", "!")), self.value(kind)
        test = f"{negation}({left} {self.random.choice(('<', '<=', '==', '>', '>='))} {right})"
        return f"({test} {self.random.choice('&|^')} {self.condition()})" if self.random.random() < 0.2 else test

    def expression(self, kind, first=None):
        floating = kind.startswith("f")
        width = int(PAIRS.get(kind, kind)[1:])
        if kind in PAIRS:
            forms = FLOAT_PAIR if floating else INTEGER_PAIR
        else:
            forms = FLOAT + COPYSIGN * (width > 16) if floating else INTEGER + SATURATING
        parts = {
            "a": lambda: first or self.value(kind),
            "b": lambda: self.value(kind),
            "c": lambda: self.value(kind),
            "k": lambda: self.constant(kind),
            "n": lambda: self.random.randrange(width),
            "p": self.condition,
            "T": lambda: kind,
            "W": lambda: width,
        }
        form = re.sub(r"E\((\w+)\)", r"__builtin_elementwise_\1", self.random.choice(forms))
        chosen = {name: str(parts[name]()) for name in sorted(set(PLACEHOLDER.findall(form)))}
        return f"{kind}({PLACEHOLDER.sub(lambda match: chosen[match[0]], form)})"


def program(seeds):
    functions = (
        Function(seed).source(f"function_{seed}") + KERNELS.format(n=seed, inputs=INPUTS, outputs=OUTPUTS)
        for seed in seeds
    )
    return PRELUDE + "\n".join(functions)


def inputs(seed, rows):
    """Words that are random, or small, or extreme, or whose upper bits are an ordinary float of each width."""
    rng = np.random.default_rng(seed)
    shape = (rows, INPUTS)
    noise = rng.integers(0, 2**64, shape, np.uint64)
    ordinary = rng.normal(0, 8, shape)
    extremes = np.array(
        [0, 1, 2**15, 2**31, 2**32 - 1, 2**63, 2**64 - 1, 0x7F80 << 48, 0x7FF << 52, 1 << 32], np.uint64
    )
    kinds = [
        noise,
        rng.integers(-9, 9, shape).astype(np.uint64),
        rng.choice(extremes, shape),
        ordinary.view(np.uint64),
        ordinary.astype(np.float32).view(np.uint32).astype(np.uint64) << 32 | noise >> 32,
        ordinary.astype(np.float16).view(np.uint16).astype(np.uint64) << 48 | noise >> 16,
    ]
    return np.choose(rng.integers(0, len(kinds), shape), kinds)
