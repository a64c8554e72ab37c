// One kernel for each kind of work that the emulator does. Each runs `rounds` times over 1,024 floats for each block.
#include <hip/hip_runtime.h>

#define KERNEL extern "C" __global__ __launch_bounds__(256) void

template <class T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

KERNEL arithmetic(float* data, int rounds) {
  float x = data[threadIdx.x], sum = 0;
  for (unsigned i = 0, state = threadIdx.x; i < rounds; ++i) {
    state = state * 1664525 + 1013904223;
    x = state >> 31 ? fmaf(x, 0.5f, 0.25f) : __expf(-x * x);
    sum += x * (state & 255);
  }
  data[threadIdx.x] = sum;
}

KERNEL global_memory(float* data, int rounds) {
  for (int i = 0; i < rounds; ++i) data[(threadIdx.x + 256 * i) % 1024] += data[(threadIdx.x + 256 * i + 512) % 1024];
}

KERNEL lds_and_shuffles(float* data, int rounds) {
  __shared__ float shared[256];
  float x = data[threadIdx.x];
  for (int i = 0; i < rounds; ++i) {
    shared[threadIdx.x] = x + i + __shfl_xor(x, 1);
    __syncthreads();
    x = shared[255 - threadIdx.x] * 0.25f;
    __syncthreads();
  }
  data[threadIdx.x] = x;
}

KERNEL matrix(float* data, int rounds) {
  _Float16 x = data[threadIdx.x % 16];
#if defined(__gfx942__)
  Vector<float, 4> sum = 0;
  for (int i = 0; i < rounds; ++i)
    sum = __builtin_amdgcn_mfma_f32_16x16x16f16(Vector<_Float16, 4>(x), Vector<_Float16, 4>(x), sum, 0, 0, 0);
  data[256 + threadIdx.x] = sum[0];
#elif defined(__gfx1100__)
  Vector<float, 8> sum = 0;
  for (int i = 0; i < rounds; ++i)
    sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Vector<_Float16, 16>(x), Vector<_Float16, 16>(x), sum);
  data[256 + threadIdx.x] = sum[0];
#endif
}
