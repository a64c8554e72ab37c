// AMD's builtins, as a kernel written for one family uses them.
#include <hip/hip_runtime.h>

#define KERNEL extern "C" __global__ void

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

// D = A B + C for row-major matrices of Size x Depth and Depth x Size. `row_of` gives the rows of a lane's results.
template <class In, int Inputs, class Out, int Outputs, int Size, int Depth, class Instruction, class RowOf>
__device__ void multiply(const In* a, const In* b, Out* c, int swapped, Instruction instruction, RowOf row_of) {
  int index = threadIdx.x % Size, group = threadIdx.x / Size;
  auto place = [&](int e) { return swapped ? index * Size + row_of(group, e) : row_of(group, e) * Size + index; };
  Vector<In, Inputs> left, right;
  Vector<Out, Outputs> sums;
  for (int e = 0; e < Inputs; ++e) {
    int k = (Inputs * group + e) % Depth;
    left[e] = a[index * Depth + k], right[e] = b[k * Size + index];
  }
  for (int e = 0; e < Outputs; ++e) sums[e] = c[place(e)];
  sums = instruction(left, right, sums);
  for (int e = 0; e < Outputs; ++e) c[place(e)] = sums[e];
}

#define PRODUCT(type, size, depth, In, inputs, Out, outputs, call, row)                     \
  KERNEL product_##type##_##size##x##depth(const In* a, const In* b, Out* c, int swapped) { \
    multiply<In, inputs, Out, outputs, size, depth>(                                        \
        a, b, c, swapped, [](auto a, auto b, auto c) { return __builtin_amdgcn_##call; },   \
        [](int group, int e) { return row; });                                              \
  }
#define MFMA(type, size, depth, In, inputs, name)                                        \
  PRODUCT(type, size, depth, In, inputs, float, size* size / 64, name(a, b, c, 0, 0, 0), \
          8 * (e / 4) + 4 * group + e % 4)

#if defined(CDNA)
MFMA(f16, 16, 16, _Float16, 4, mfma_f32_16x16x16f16)
MFMA(f16, 32, 8, _Float16, 4, mfma_f32_32x32x8f16)
PRODUCT(f32, 16, 4, float, 1, float, 4, mfma_f32_16x16x4f32(a[0], b[0], c, 0, 0, 0), 4 * group + e)
#if CDNA == 1
MFMA(bf16, 16, 8, short, 2, mfma_f32_16x16x8bf16)
#else
MFMA(bf16, 16, 16, short, 4, mfma_f32_16x16x16bf16_1k)
MFMA(bf16, 32, 8, short, 4, mfma_f32_32x32x8bf16_1k)
PRODUCT(f64, 16, 4, double, 1, double, 4, mfma_f64_16x16x4f64(a[0], b[0], c, 0, 0, 0), group + 4 * e)
#endif
#if CDNA == 4
MFMA(f16, 16, 32, _Float16, 8, mfma_f32_16x16x32_f16)
MFMA(bf16, 32, 16, __bf16, 8, mfma_f32_32x32x16_bf16)

KERNEL rearrange(int* out) {
  __shared__ Vector<short, 4> rows[64];
  int lane = threadIdx.x;
  rows[lane] = Vector<short, 4>{0, 1, 2, 3} + short(4 * lane);
  __syncthreads();
  auto by_16 = __builtin_amdgcn_permlane16_swap(lane, 100 + lane, false, false);
  auto by_32 = __builtin_amdgcn_permlane32_swap(lane, 100 + lane, false, false);
  auto column =
      __builtin_amdgcn_ds_read_tr16_b64_v4i16((Vector<short, 4> __attribute__((address_space(3)))*)&rows[lane]);
  out += 8 * lane;
  out[0] = by_16[0], out[1] = by_16[1], out[2] = by_32[0], out[3] = by_32[1];
  for (int i = 0; i < 4; ++i) out[4 + i] = column[i];
}
#endif
#elif RDNA == 3
PRODUCT(f16, 16, 16, _Float16, 16, float, 8, wmma_f32_16x16x16_f16_w32(a, b, c), 2 * e + group)
PRODUCT(bf16, 16, 16, short, 16, float, 8, wmma_f32_16x16x16_bf16_w32(a, b, c), 2 * e + group)

// Each half of the wave supplies a different A.
KERNEL unrepeated_rows(const Vector<_Float16, 16>* a, Vector<float, 8>* c) {
  c[threadIdx.x] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a[threadIdx.x], a[threadIdx.x % 16], c[threadIdx.x]);
}
#elif RDNA == 4
PRODUCT(f16, 16, 16, _Float16, 8, float, 8, wmma_f32_16x16x16_f16_w32_gfx12(a, b, c), 8 * group + e)
PRODUCT(bf16, 16, 16, short, 8, float, 8, wmma_f32_16x16x16_bf16_w32_gfx12(a, b, c), 8 * group + e)
#endif

// LLVM turns an atomic on one address into a DPP scan of its own design, and one atomic for the wave.
KERNEL compilers_scan(const int* in, int* out, int* total) {
  if (in[threadIdx.x] % 5) out[threadIdx.x] = atomicAdd(total, in[threadIdx.x]);
}

template <int Control, int Rows = 15, int Banks = 15, bool ZeroFill = false>
__device__ int dpp() {
  return __builtin_amdgcn_update_dpp(-1, 100 + threadIdx.x, Control, Rows, Banks, ZeroFill);
}

KERNEL moves(int* out, int idle_lane) {
  if (int(threadIdx.x) == idle_lane) return;
  int results[] = {dpp<0x1B>(),  dpp<0x103>(), dpp<0x112>(), dpp<0x112, 15, 15, true>(),
                   dpp<0x125>(), dpp<0x140>(), dpp<0x141>(), dpp<0x140, 0x2, 0x6>()};
  for (int i = 0; i < 8; ++i) out[8 * threadIdx.x + i] = results[i];
}

KERNEL halve(float* data) { data[threadIdx.x] *= 0.5f; }

KERNEL dot_products(const Vector<_Float16, 2>* in, float* out) {
  out[threadIdx.x] = __builtin_amdgcn_fdot2(in[threadIdx.x], -in[64 + threadIdx.x], 0.5f, false);
}

// A raw buffer reads zero past its end, and drops writes there.
KERNEL copy_through_buffers(int* in, int in_bytes, int* out, int out_bytes) {
#if defined(__HIP_DEVICE_COMPILE__)
#if defined(__GFX9__)
  constexpr int kFormat = 0x00020000;
#else
  constexpr int kFormat = 0x31004000;
#endif
  auto from = __builtin_amdgcn_make_buffer_rsrc(in, 0, in_bytes, kFormat);
  auto to = __builtin_amdgcn_make_buffer_rsrc(out, 0, out_bytes, kFormat);
  __builtin_amdgcn_raw_buffer_store_b32(__builtin_amdgcn_raw_buffer_load_b32(from, 4 * threadIdx.x, 0, 0), to,
                                        4 * threadIdx.x, 0, 0);
#endif
}
