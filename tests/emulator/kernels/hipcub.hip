// hipCUB's collectives, which use DPP, swizzles and permutes in ways chosen by their own authors.
#include <hip/hip_runtime.h>

#include <hipcub/block/block_radix_sort.hpp>
#include <hipcub/block/block_reduce.hpp>
#include <hipcub/block/block_scan.hpp>

#define KERNEL extern "C" __global__ __launch_bounds__(kThreads) void

constexpr int kThreads = 256, kItems = 3;

template <class T>
__device__ void scan(T* data) {
  using Scan = hipcub::BlockScan<T, kThreads, hipcub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  auto& items = reinterpret_cast<T(*)[kItems]>(data)[threadIdx.x];
  Scan(storage).InclusiveSum(items, items);
}

template <class T>
__device__ void reduce(const T* data, T* out) {
  using Reduce = hipcub::BlockReduce<T, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  T total = Reduce(storage).Sum(data[threadIdx.x]);
  __syncthreads();
  T most = Reduce(storage).Reduce(data[threadIdx.x], hipcub::Max());
  if (threadIdx.x == 0) out[0] = total, out[1] = most;
}

KERNEL scan_int32(int* data) { scan(data); }
KERNEL scan_float32(float* data) { scan(data); }
KERNEL scan_float64(double* data) { scan(data); }
KERNEL reduce_int32(const int* data, int* out) { reduce(data, out); }
KERNEL reduce_float32(const float* data, float* out) { reduce(data, out); }
KERNEL reduce_float64(const double* data, double* out) { reduce(data, out); }

KERNEL sort(int* data) {
  using Sort = hipcub::BlockRadixSort<int, kThreads, kItems>;
  __shared__ Sort::TempStorage storage;
  Sort(storage).Sort(reinterpret_cast<int (*)[kItems]>(data)[threadIdx.x]);
}
