// Small kernels with a planted bug. Most take a switch that turns it on, so that the sound form is seen to pass.
#include <hip/hip_runtime.h>

#include <cassert>

#define KERNEL extern "C" __global__ void

KERNEL wave_sums(const float* in, float* out, int assume_32) {
  float x = in[threadIdx.x];
  for (int step = (assume_32 ? 32 : warpSize) / 2; step; step /= 2) x += __shfl_xor(x, step);
  if (threadIdx.x % warpSize == 0) out[threadIdx.x / warpSize] = x;
}

KERNEL exchange_in_lds(int* data, int skip_first, int skip_second) {
  __shared__ int shared[128];
  int x = data[threadIdx.x];
#pragma nounroll
  for (int round = 0; round < 3; ++round) {
    shared[threadIdx.x] = x + round;
    if (!skip_first) __syncthreads();
    x = shared[127 - threadIdx.x];
    if (!skip_second) __syncthreads();
  }
  data[threadIdx.x] = x;
}

KERNEL exchange_in_global_memory(int* staging, int* out, int skip) {
  staging += 128 * blockIdx.x;
  if (threadIdx.x == 0) staging[0] = 1;
  if (!skip) __syncthreads();
  if (threadIdx.x == 127) out[blockIdx.x] = staging[0];
}

KERNEL fill(int* data, int first, int count) {
  if (int(threadIdx.x) < count) data[first + int(threadIdx.x)] = 1;
}

KERNEL read_uniform(const int* __restrict__ data, int index, int* __restrict__ out) { *out = data[index]; }

KERNEL read_lds(float* out, int written, int index) {
  __shared__ float shared[64];
  if (int(threadIdx.x) < written) shared[threadIdx.x] = 1;
  __syncthreads();
  *out = shared[index];
}

KERNEL read_scratch(int* out, int index) {
  volatile int local[40];
  for (int i = 0; i < 40; ++i) local[i] = i;
  *out = local[index];
}

KERNEL read_fresh_register(float* out) {
  float x;
  asm volatile("" : "=v"(x));
  out[threadIdx.x] = x;
}

KERNEL split_barrier(int* data, int boundary) {
  if (int(threadIdx.x) < boundary) {
    data[threadIdx.x] += 1;
    __syncthreads();
    data[threadIdx.x] *= 3;
  } else {
    data[threadIdx.x] ^= 4;
    __syncthreads();
    atomicAdd(data, 1);
  }
}

KERNEL leave_before_barrier(int* data, int staying) {
  if (int(threadIdx.x) >= staying) return;
  __syncthreads();
  data[threadIdx.x] = 1;
}

KERNEL wait_for(volatile int* flag) {
  while (!*flag) continue;
}

KERNEL unknown_instruction(unsigned* data, int reach) {
  if (reach) *data = __builtin_amdgcn_lerp(data[0], data[1], data[2]);
}

KERNEL unknown_modifier(unsigned* data) { asm volatile("v_mad_u32_u24 %0, %0, %0, %0 clamp" : "+v"(data[threadIdx.x])); }

KERNEL insist(int n) { assert(n == 1); }
