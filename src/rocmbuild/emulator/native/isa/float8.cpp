#include "isa/float8.h"

#include <math.h>

#include "gpu/config.h"
#include "isa/text.h"

namespace emu {
namespace {

struct Encoding {
  int fraction_width, bias;
  int largest;  // the bits of the largest finite value
  bool fnuz;    // no infinity and no -0, whose bits are the only NaN
};

Encoding encoding(Float8 format) {
  static const bool fnuz = Text(config().target).starts("gfx942");
  if (format == Float8::E4M3) return {3, 7 + fnuz, fnuz ? 0x7F : 0x7E, fnuz};
  return {2, 15 + fnuz, fnuz ? 0x7F : 0x7B, fnuz};
}

}  // namespace

f32 widen(Float8 format, u8 bits) {
  Encoding e = encoding(format);
  int size = bits & 0x7F, exponent = size >> e.fraction_width, fraction = size & low_bits(e.fraction_width);
  if (e.fnuz && bits == 0x80) return NAN;
  f32 x = exponent ? ldexpf(fraction | 1 << e.fraction_width, exponent - 1) : fraction;
  x = size <= e.largest ? ldexpf(x, 1 - e.bias - e.fraction_width) : fraction ? NAN : INFINITY;
  return bits & 0x80 ? -x : x;
}

u8 narrow(Float8 format, f32 x) {
  Encoding e = encoding(format);
  int sign = signbit(x) ? 0x80 : 0, size = e.largest + 1;
  if (isfinite(x)) {
    int exponent = x == 0 ? 1 : greater(ilogbf(x) + e.bias, 1);
    // A fraction that rounds up to the next power of two carries into the exponent.
    size = ((exponent - 1) << e.fraction_width) + int(rintf(ldexpf(fabsf(x), e.bias + e.fraction_width - exponent)));
  }
  if (e.fnuz) return size > e.largest ? 0x80 : size ? sign | size : 0;
  return sign | (x != x ? 0x7F : lesser(size, e.largest + 1));
}

}  // namespace emu
