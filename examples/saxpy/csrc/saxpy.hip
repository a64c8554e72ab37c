#include <hip/hip_runtime.h>

__global__ void saxpy_kernel(int count, float a, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

// y += a * x, for arrays in host memory. Returns a hipError_t.
extern "C" int saxpy(int count, float a, const float* x, float* y) {
  const size_t bytes = count * sizeof(float);
  float* device = nullptr;
  hipError_t error = hipMalloc(&device, 2 * bytes);
  if (error != hipSuccess) return error;
  error = hipMemcpy(device, x, bytes, hipMemcpyHostToDevice);
  if (error == hipSuccess) error = hipMemcpy(device + count, y, bytes, hipMemcpyHostToDevice);
  if (error == hipSuccess) {
    saxpy_kernel<<<(count + 255) / 256, 256>>>(count, a, device, device + count);
    error = hipGetLastError();
  }
  if (error == hipSuccess) error = hipMemcpy(y, device + count, bytes, hipMemcpyDeviceToHost);
  const hipError_t freed = hipFree(device);
  return error == hipSuccess ? freed : error;
}
