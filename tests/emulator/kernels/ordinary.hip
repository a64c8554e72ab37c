// Kernels as users write them, each in terms of HIP's own functions.
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

#define KERNEL extern "C" __global__ void

KERNEL positions(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int* row = out + 7 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
  row[0] = blockIdx.z, row[1] = blockIdx.y, row[2] = blockIdx.x;
  row[3] = threadIdx.z, row[4] = threadIdx.y, row[5] = threadIdx.x, row[6] = __lane_id();
}

struct Mixed {
  char c;
  double d;
  short s;
};

KERNEL arguments(char a, long b, short c, Mixed m, float f, double* out) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = m.c, out[4] = m.d, out[5] = m.s, out[6] = f;
}

KERNEL shuffles(const int* in, int* out) {
  int x = in[threadIdx.x];
  out += 5 * threadIdx.x;
  out[0] = __shfl(x, 5), out[1] = __shfl_up(x, 3), out[2] = __shfl_down(x, 2, 16), out[3] = __shfl_xor(x, 17);
  out[4] = __shfl(x, x & (warpSize - 1));
}

KERNEL ballots(const int* in, unsigned long long* out) {
  int x = in[threadIdx.x];
  out += 4 * threadIdx.x;
  out[0] = __ballot(x & 1), out[1] = __any(x == in[70]), out[2] = __all(x != in[70]);
  if (x % 3 == 0) out[3] = __ballot(1);
}

template <class T>
__device__ void update_integers(T x, T* cells) {
  atomicAdd(cells, x), atomicMin(cells + 1, x), atomicMax(cells + 2, x);
  atomicOr(cells + 3, x), atomicAnd(cells + 4, x | 0xF0), atomicXor(cells + 5, x);
  for (T seen = 0, old; (old = atomicCAS(cells + 6, seen, seen + x)) != seen;) seen = old;
  atomicAdd(cells + 7, atomicExch(cells + 8, x));
}

template <class T>
__device__ void update_floats(T x, T* cells) {
  atomicAdd(cells, x), atomicMin(cells + 1, x), atomicMax(cells + 2, x), unsafeAtomicAdd(cells + 3, x);
}

// The same updates on the first nine cells in global memory, and on the next nine by way of LDS.
#define ATOMICS(name, T, update)                                       \
  KERNEL name(const T* in, T* cells) {                                 \
    __shared__ T shared[9];                                            \
    if (threadIdx.x < 9) shared[threadIdx.x] = cells[9 + threadIdx.x]; \
    __syncthreads();                                                   \
    update(in[threadIdx.x], cells);                                    \
    update(in[threadIdx.x], shared);                                   \
    __syncthreads();                                                   \
    if (threadIdx.x < 9) cells[9 + threadIdx.x] = shared[threadIdx.x]; \
  }
ATOMICS(atomics_int32, int, update_integers)
ATOMICS(atomics_uint32, unsigned, update_integers)
ATOMICS(atomics_uint64, unsigned long long, update_integers)
ATOMICS(atomics_float32, float, update_floats)
ATOMICS(atomics_float64, double, update_floats)

KERNEL reverse_in_dynamic_lds(short* data) {
  __shared__ unsigned char low[200];
  extern __shared__ signed char high[];
  low[threadIdx.x] = data[threadIdx.x], high[threadIdx.x] = data[threadIdx.x] >> 8;
  __syncthreads();
  int other = blockDim.x - 1 - threadIdx.x;
  data[threadIdx.x] = high[other] * 256 + low[other];
}

KERNEL count_in_block(const int* in, int* out) { out[threadIdx.x] = __syncthreads_count(in[threadIdx.x] & 1); }

// One function that is given global memory, LDS and scratch in turn, so that it must use flat addresses.
__device__ __noinline__ void insertion_sort(int* items, int count) {
  for (int i = 1; i < count; ++i)
    for (int j = i; j > 0 && items[j - 1] > items[j]; --j) {
      int kept = items[j];
      items[j] = items[j - 1], items[j - 1] = kept;
    }
}

KERNEL sort_everywhere(int* rows) {
  __shared__ int shared[128][12];
  int local[12], *row = rows + 36 * threadIdx.x;
  for (int i = 0; i < 12; ++i) shared[threadIdx.x][i] = row[12 + i], local[i] = row[24 + i];
  insertion_sort(row, 12), insertion_sort(shared[threadIdx.x], 12), insertion_sort(local, 12);
  for (int i = 0; i < 12; ++i) row[12 + i] = shared[threadIdx.x][i], row[24 + i] = local[i];
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int square(int n) { return n * n; }
__device__ int (*functions[])(int) = {fibonacci, square};

KERNEL call_through_table(int* data) { data[threadIdx.x] = functions[threadIdx.x % 2](data[threadIdx.x]); }

// A vector that is indexed at run time stays in registers.
KERNEL index_registers(int* rows, int from, int to) {
  using Row = int __attribute__((ext_vector_type(32), aligned(4)));
  Row row = reinterpret_cast<Row*>(rows)[threadIdx.x];
  row[to] = row[from] + 1;
  reinterpret_cast<Row*>(rows)[threadIdx.x] = row;
}

// Wave 0 waits for the last wave, with no barrier.
KERNEL spin_on_flag(int* flag) {
  if (threadIdx.x == blockDim.x - 1) atomicExch(flag, 41);
  if (threadIdx.x == 0) {
    while (atomicAdd(flag, 0) == 0) continue;
    flag[1] = flag[0] + 1;
  }
}

template <class T>
__device__ void maths(const T* in, T* out) {
  T x = in[threadIdx.x], size = fabs(x);
  T results[] = {
      exp(x),  log(size), sin(x),      cos(x),   tan(x),         tanh(x),      atan2(x, T(2)),  pow(size, T(1.7)),
      cbrt(x), erf(x),    log1p(size), expm1(x), T(rsqrt(size)), lgamma(size), fmod(x, T(0.7)), sin(x * T(0x1p70))};
  for (int i = 0; i < 16; ++i) out[16 * threadIdx.x + i] = results[i];
}

KERNEL maths_float32(const float* in, float* out) { maths(in, out); }
KERNEL maths_float64(const double* in, double* out) { maths(in, out); }

KERNEL fast_maths(const float* in, float* out) {
  float x = in[threadIdx.x];
  out += 5 * threadIdx.x;
  out[0] = __expf(x), out[1] = __logf(fabsf(x)), out[2] = __sinf(x), out[3] = __cosf(x), out[4] = __saturatef(x);
}

KERNEL short_floats(const float* in, __half2* halves, __hip_bfloat16* brains, float* mixed) {
  float x = in[threadIdx.x];
  __half2 pair = __floats2half2_rn(x, 2 * x);
  halves[threadIdx.x] = __hfma2(pair, __lowhigh2highlow(pair), __float2half2_rn(1));
  brains[threadIdx.x] = __float2bfloat16(x);
  mixed[threadIdx.x] = fmaf(__high2float(pair), x, __low2float(pair));
}

KERNEL greet(int n) {
  if (threadIdx.x % 40 == 1)
    printf("thread %3d of %s: %.2f%% %lld\n", int(threadIdx.x), "the block", n / 8.0, -(5ll << 40));
}
