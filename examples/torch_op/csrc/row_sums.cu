// Written for CUDA, and translated for AMD GPUs. It is right at 32 lanes and at 64.
#include <cuda_runtime.h>

constexpr int kThreads = 256;

__global__ void row_sums_kernel(const float* x, float* sums, long columns) {
  __shared__ float of_warp[kThreads / ROCMBUILD_WARP_SIZE];
  float sum = 0;
  for (long i = threadIdx.x; i < columns; i += kThreads) sum += x[blockIdx.x * columns + i];
  for (int step = ROCMBUILD_WARP_SIZE / 2; step > 0; step /= 2) sum += __shfl_down_sync(__activemask(), sum, step);
  if (threadIdx.x % ROCMBUILD_WARP_SIZE == 0) of_warp[threadIdx.x / ROCMBUILD_WARP_SIZE] = sum;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kThreads / ROCMBUILD_WARP_SIZE; ++warp) sum += of_warp[warp];
    sums[blockIdx.x] = sum;
  }
}

cudaError_t launch_row_sums(const float* x, float* sums, long rows, long columns, cudaStream_t stream) {
  row_sums_kernel<<<rows, kThreads, 0, stream>>>(x, sums, columns);
  return cudaGetLastError();
}
