// A library's host code: launches with <<<>>>, copies, streams, variables and errors. Each case returns hipSuccess.
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <string.h>

#define CASE extern "C" hipError_t
#define EXPECT(condition)                                       \
  if (!(condition)) {                                           \
    fprintf(stderr, "line %d: not %s\n", __LINE__, #condition); \
    return hipErrorUnknown;                                     \
  }
#define OK(call) EXPECT((call) == hipSuccess)

__constant__ int factor = 3;
__device__ int calls[2];
__managed__ int managed = 40;

template <class T>
const void* symbol(T& variable) {
  return &variable;
}

namespace demo {
template <class T>
__global__ __launch_bounds__(128) void scale(T* data, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) data[i] *= factor;
  if (i == 0) calls[1] += 1, managed += 1;
}
}  // namespace demo

extern "C" __global__ void lanes(int* out) { *out = warpSize; }

CASE scale_in_place(int* data, int registered, int count) {
  if (registered) OK(hipHostRegister(data, 4 * registered, 0));
  demo::scale<<<(count + 63) / 64, 64>>>(data, count);
  hipError_t error = hipGetLastError();
  if (registered) OK(hipHostUnregister(data));
  return error;
}

CASE describe(char* name, int* figures) {
  hipDeviceProp_t properties;
  OK(hipGetDeviceProperties(&properties, 0));
  strcpy(name, properties.gcnArchName);
  figures[0] = properties.warpSize, figures[1] = properties.sharedMemPerBlock;
  OK(hipDeviceGetAttribute(figures + 2, hipDeviceAttributeMultiprocessorCount, 0));
  OK(hipGetDeviceCount(figures + 3));
  return hipSuccess;
}

CASE round_trip(int* data, int count) {
  int *first, *second, five = 5, counts[2] = {};
  hipStream_t stream;
  hipEvent_t start, stop;
  OK(hipStreamCreate(&stream));
  OK(hipEventCreate(&start));
  OK(hipEventCreate(&stop));
  OK(hipMalloc(&first, 4 * count));
  OK(hipMallocAsync(&second, 4 * count, stream));
  OK(hipMemcpyAsync(first, data, 4 * count, hipMemcpyHostToDevice, stream));
  OK(hipMemcpyDtoD(second, first, 4 * count));
  OK(hipMemsetAsync(second, 0, 8, stream));
  OK(hipMemcpyToSymbol(symbol(factor), &five, 4));
  OK(hipMemcpyToSymbol(symbol(calls), counts, 8));
  managed = 10;
  OK(hipEventRecord(start, stream));
  hipLaunchKernelGGL(demo::scale<int>, (count + 127) / 128, 128, 0, stream, second, count);
  OK(hipEventRecord(stop, stream));
  OK(hipStreamSynchronize(stream));
  OK(hipMemcpy(data, second, 4 * count, hipMemcpyDefault));
  OK(hipMemcpyFromSymbol(counts, symbol(calls), 4, 4));
  float milliseconds = -1;
  OK(hipEventElapsedTime(&milliseconds, start, stop));
  EXPECT(counts[0] == 1 && managed == 11 && milliseconds >= 0);
  OK(hipFree(first));
  OK(hipFreeAsync(second, stream));
  OK(hipStreamDestroy(stream));
  EXPECT(hipStreamSynchronize(stream) == hipErrorInvalidHandle);
  return hipGetLastError() == hipErrorInvalidHandle ? hipSuccess : hipErrorUnknown;
}

CASE wrong_calls() {
  int *device, host[8];
  OK(hipMalloc(&device, 16));
  EXPECT(hipMemcpy(device, host, 20, hipMemcpyHostToDevice) == hipErrorInvalidValue);
  EXPECT(hipMemcpy(host, device, 16, hipMemcpyHostToDevice) == hipErrorInvalidValue);
  EXPECT(hipMemset(device + 1, 0, 16) == hipErrorInvalidValue);
  EXPECT(hipMemcpyToSymbol(symbol(factor), host, 8) == hipErrorInvalidValue);
  EXPECT(hipSetDevice(1) == hipErrorInvalidDevice);
  OK(hipHostRegister(host, 16, 0));
  EXPECT(hipHostRegister(host + 3, 16, 0) == hipErrorHostMemoryAlreadyRegistered);
  OK(hipHostUnregister(host));
  EXPECT(hipHostUnregister(host) == hipErrorHostMemoryNotRegistered);
  demo::scale<<<1, 1025>>>(device, 4);
  EXPECT(hipPeekAtLastError() == hipErrorInvalidConfiguration && hipGetLastError() == hipErrorInvalidConfiguration);
  OK(hipGetLastError());
  demo::scale<<<1, 129>>>(device, 4);
  EXPECT(hipGetLastError() == hipErrorLaunchFailure);
  demo::scale<<<1, 64, 200 << 10>>>(device, 4);
  EXPECT(hipGetLastError() == hipErrorInvalidValue);
  OK(hipFree(device));
  EXPECT(hipFree(device) == hipErrorInvalidValue);
  EXPECT(hipMalloc(&device, size_t{1} << 60) == hipErrorOutOfMemory);
  EXPECT(!strcmp(hipGetErrorString(hipGetLastError()), "out of memory"));
  return hipSuccess;
}

CASE make_graph() {
  hipGraph_t graph;
  hipError_t error = hipGraphCreate(&graph, 0);
  EXPECT(hipGetLastError() == error);
  return error;
}

CASE launch_from_module(const char* image, int* out) {
  hipModule_t module;
  hipFunction_t function;
  if (hipError_t error = hipModuleLoadData(&module, image)) return (void)hipGetLastError(), error;
  EXPECT(hipModuleGetFunction(&function, module, "absent") == hipErrorNotFound && hipGetLastError());
  OK(hipModuleGetFunction(&function, module, "lanes"));
  int* pinned;
  OK(hipHostMalloc(&pinned, 4));
  size_t size = sizeof pinned;
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &pinned, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  OK(hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
  *out = *pinned;
  OK(hipHostFree(pinned));
  return hipModuleUnload(module);
}
