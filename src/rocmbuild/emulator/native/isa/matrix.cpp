// The matrix instructions D = A B + C: MFMA on CDNA and WMMA on RDNA.
// Layouts follow the ISA guides' rules for where each element lives, which AMD's matrix calculator also prints.
#include "isa/float8.h"
#include "isa/instruction.h"

namespace emu {
namespace {

enum class Element { F16, BF16, F32, F64, I8, U8, I32, FP8, BF8 };

int width(Element element) {
  constexpr int kWidths[] = {16, 16, 32, 64, 8, 8, 32, 8, 8};
  return kWidths[int(element)];
}

// Element number `item` among those that a lane holds.
struct Place {
  u8 lane, item;
};

constexpr int kMostInputs = 1024, kMostOutputs = 2048;

struct Fragment {
  Value value;
  Element element;

  // Gathers first and converts afterwards, so that the conversion is vectorised.
  void read(const Wave& wave, const Place* places, int count, f64* __restrict numbers) const {
    u64 bits[kMostOutputs];
    int step = width(element);
    for (int n = 0; n < count; ++n) {
      u32 bit = places[n].item * step;
      Value part = value;
      part.reg += bit / 32;
      bits[n] = part.at(wave, places[n].lane) >> bit % 32;
    }
    auto convert = [&](auto number) {
      for (int n = 0; n < count; ++n) numbers[n] = number(bits[n]);
    };
    switch (element) {
      case Element::F16: return convert([](u16 x) -> f32 { return as<Half>(x); });
      case Element::BF16: return convert([](u16 x) -> f32 { return as<BFloat>(x); });
      case Element::F32: return convert([](u32 x) { return as<f32>(x); });
      case Element::F64: return convert([](u64 x) { return as<f64>(x); });
      case Element::I8: return convert([](i8 x) { return x; });
      case Element::U8: return convert([](u8 x) { return x; });
      case Element::I32: return convert([](i32 x) { return x; });
      case Element::FP8: return convert([](u8 x) { return widen(Float8::E4M3, x); });
      case Element::BF8: return convert([](u8 x) { return widen(Float8::E5M2, x); });
    }
  }

  void write(Wave& wave, Place at, f64 x) const {
    int bit = at.item * width(element), reg = value.reg + bit / 32;
    u32& word = wave.v[reg][at.lane];
    if (element == Element::F32) word = as<u32>(f32(x));
    else if (element == Element::I32) word = i64(x);
    else if (element == Element::F64) word = as<u64>(x), wave.v[reg + 1][at.lane] = as<u64>(x) >> 32;
    else {
      u32 bits = element == Element::F16 ? Half(round_to_odd(x)).bits : BFloat(round_to_odd(x)).bits;
      word = (word & ~(0xFFFFu << bit % 32)) | bits << bit % 32;
    }
  }
};

// `blocks` independent products of size x depth by depth x size. A[i][k] and B[k][i] live in the same place.
struct Product {
  int size, depth, blocks = 1;
  Fragment a, b, c, d;
  Place inputs[kMostInputs];    // [block][k][i]
  Place outputs[kMostOutputs];  // [block][i][j]

  template <class Input, class Output>
  void lay_out(Input input, Output output) {
    for (int block = 0; block < blocks; ++block)
      for (int i = 0; i < size; ++i) {
        for (int k = 0; k < depth; ++k) inputs[(block * depth + k) * size + i] = input(block, i, k);
        for (int j = 0; j < size; ++j) outputs[(block * size + i) * size + j] = output(block, i, j);
      }
  }

  // Sums in double precision and rounds once. The hardware's order of summation is not published.
  void run(Wave& wave) const {
    f64 left[kMostInputs], right[kMostInputs], sums[kMostOutputs];
    int input_count = blocks * depth * size, output_count = blocks * size * size;
    a.read(wave, inputs, input_count, left);
    b.read(wave, inputs, input_count, right);
    c.read(wave, outputs, output_count, sums);
    if (size == 4) multiply<4>(left, right, sums);
    else if (size == 16) multiply<16>(left, right, sums);
    else multiply<32>(left, right, sums);
    for (int n = 0; n < output_count; ++n) d.write(wave, outputs[n], sums[n]);
  }

  template <int Size>
  void multiply(const f64* left, const f64* right, f64* __restrict sums) const {
    typedef f64 Row __attribute__((vector_size(8 * Size), aligned(8)));
    for (int block = 0; block < blocks; ++block, left += depth * Size, right += depth * Size)
      for (int i = 0; i < Size; ++i, sums += Size) {
        Row sum = *reinterpret_cast<Row*>(sums);
        for (int k = 0; k < depth; ++k) sum += left[k * Size + i] * *reinterpret_cast<const Row*>(right + k * Size);
        *reinterpret_cast<Row*>(sums) = sum;
      }
  }
};

Place place(int lane, int item) { return {u8(lane), u8(item)}; }

Element element_named(Text name) {
  constexpr const char* kNames[] = {"f16", "bf16 bf16_1k", "f32", "f64", "i8", "iu8", "i32", "fp8", "bf8"};
  for (int i = 0; i <= int(Element::BF8); ++i)
    if (name.among(kNames[i])) return Element(i);
  unsupported("matrix element type", name);
}

Fragment fragment(const Operand& operand, Element element) {
  Type type = element == Element::F64 ? Type::F64 : element == Element::F16 ? Type::F16 : Type::B32;
  Fragment fragment{operand.value(type), element};
  // A constant stands for every element.
  if (fragment.value.kind != Value::Vector && width(element) < 32 && fragment.value.bits)
    unsupported("constant matrix operand", operand.text);
  return fragment;
}

// `rest` is like f32_16x16x16_f16, f32_32x32x8f16, f32_4x4x4_16b_f16 or f32_16x16x32_fp8_bf8.
void read_shape(Syntax& syntax, Text rest, Product& product) {
  syntax.expect(4);
  Element output = element_named(rest.until("_"));
  product.size = rest.until("x").number();
  bool square = rest.until("x").number() == product.size;
  product.depth = rest.number();
  rest.drop("_");
  if (rest.has("b_")) rest.until("b_");
  Element left = element_named(rest.has("8_") ? rest.until("_") : rest), right = element_named(rest);
  if (!square || product.size > 32 || product.size * product.depth > kMostInputs) unsupported("shape of", syntax.name);
  product.d = {{Value::Vector, false, u16(syntax[0].vector())}, output};
  product.a = fragment(syntax[1], left);
  product.b = fragment(syntax[2], right);
  product.c = fragment(syntax[3], output);
}

// MFMA pays no heed to EXEC.
Instruction* decode_mfma(Syntax& syntax, Product& product) {
  int size = product.size, blocks = syntax[0].count * 32 / width(product.d.element) * 64 / (size * size);
  if (product.d.element == Element::F64 && size == 4) unsupported("shape of", syntax.name);
  product.blocks = blocks;
  int per_lane = product.depth * size * blocks / 64;
  int run = product.d.element == Element::F64 ? 1 : 4;  // rows that one lane holds in a row
  int blocks_across = greater(1, 64 * run / (size * size)), runs_across = 64 / blocks_across / size;
  int runs_down = size / (run * runs_across);
  product.lay_out(
      [=](int block, int i, int k) { return place(i + size * (block + blocks * (k / per_lane)), k % per_lane); },
      [=](int block, int i, int j) {
        return place(j + size * (i / run % runs_across + runs_across * (block % blocks_across)),
                     i % run + run * (i / (run * runs_across) + runs_down * (block / blocks_across)));
      });
  return instruction([product](Wave& wave) { product.run(wave); });
}

void require_repeated(const Wave& wave, const Fragment& fragment, char name) {
  if (fragment.value.kind != Value::Vector) return;
  for (int reg = fragment.value.reg; reg < fragment.value.reg + width(fragment.element) / 2; ++reg)
    if (memcmp(wave.v[reg], wave.v[reg] + 16, 16 * sizeof(u32)))
      fail(Fault::Other, "lanes 16 to 31 of matrix %c must repeat lanes 0 to 15, and differ in v%d", name, reg);
}

Instruction* decode_wmma(Syntax& syntax, Product& product) {
  if (product.a.element == Element::U8) {
    u32 is_signed = syntax.take_list("neg_lo");
    if (is_signed & 1) product.a.element = Element::I8;
    if (is_signed & 2) product.b.element = Element::I8;
  }
  bool repeats = syntax.generation == 11;
  if (repeats) {
    // A 16-bit result takes one half of each register, and op_sel says which.
    int stride = 32 / width(product.d.element), half = stride == 2 && syntax.take_list("op_sel") & 4;
    product.lay_out([](int, int i, int k) { return place(i, k); },
                    [=](int, int i, int j) { return place(j + 16 * (i % 2), i / 2 * stride + half); });
  } else {
    int run = 64 / width(product.a.element);
    product.lay_out([=](int, int i, int k) { return place(i + 16 * (k / run % 2), k % run + run * (k / (2 * run))); },
                    [](int, int i, int j) { return place(j + 16 * (i / 8), i % 8); });
  }
  return instruction([product, repeats](Wave& wave) {
    if (wave.size != 32) fail(Fault::Instruction, "the emulator runs WMMA only in 32-lane waves");
    if (!wave.exec()) return;
    if (wave.exec() != wave.all_lanes())
      fail(Fault::Other, "WMMA needs every lane active, and EXEC is %#lx", wave.exec());
    if (repeats) require_repeated(wave, product.a, 'A'), require_repeated(wave, product.b, 'B');
    product.run(wave);
  });
}

}  // namespace

Instruction* decode_matrix(Syntax& syntax) {
  Text rest = syntax.name;
  bool mfma = rest.drop("v_mfma_");
  if (!mfma && !rest.drop("v_wmma_")) return nullptr;
  Product product;
  read_shape(syntax, rest, product);
  return mfma ? decode_mfma(syntax, product) : decode_wmma(syntax, product);
}

}  // namespace emu
