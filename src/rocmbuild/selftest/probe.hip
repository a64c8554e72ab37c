// The self-test's kernels. They check what a wrong build gets wrong in silence: the wave size, and moves across lanes.
#include <hip/hip_runtime.h>

#include <chrono>
#include <cstdio>
#include <memory>

#define TRY(call)                                                                                   \
    if (hipError_t error = (call); error != hipSuccess) {                                           \
        static char message[256];                                                                   \
        std::snprintf(message, sizeof message, "%s: %s", #call, hipGetErrorString(error));          \
        return message;                                                                             \
    }

constexpr int kThreads = 256;

struct Lanes {
    int compiled_width, counted_width;
    int wave_sums[kThreads];  // each thread's view of the sum of its wave's thread numbers
    int mirrored[kThreads];   // the sum that the thread at the other end of the block saw
};

__global__ void sum_waves(Lanes* out) {
    __shared__ int shared[kThreads];
    int sum = threadIdx.x;
    for (int distance = ROCMBUILD_WARP_SIZE / 2; distance > 0; distance /= 2) sum += __shfl_xor(sum, distance);
    const int counted = __popcll(__ballot(1));
    shared[threadIdx.x] = sum;
    __syncthreads();
    out->wave_sums[threadIdx.x] = sum;
    out->mirrored[threadIdx.x] = shared[kThreads - 1 - threadIdx.x];
    if (threadIdx.x == 0) {
        out->compiled_width = ROCMBUILD_WARP_SIZE;
        out->counted_width = counted;
    }
}

__global__ void copy(const float4* from, float4* to) {
    const size_t index = size_t{blockIdx.x} * kThreads + threadIdx.x;
    to[index] = from[index];
}

using DeviceMemory = std::unique_ptr<void, hipError_t (*)(void*)>;

// Each entry point returns null, or what went wrong.
extern "C" {

const char* count_devices(int* count) {
    TRY(hipGetDeviceCount(count));
    return nullptr;
}

const char* select_device(int device, char* name, int size, int* width) {
    hipDeviceProp_t properties;
    TRY(hipSetDevice(device));
    TRY(hipGetDeviceProperties(&properties, device));
    std::snprintf(name, size, "%s (%s)", properties.name, properties.gcnArchName);
    *width = properties.warpSize;
    return nullptr;
}

const char* run_lanes(Lanes* result) {
    void* lanes;
    TRY(hipMalloc(&lanes, sizeof(Lanes)));
    const DeviceMemory owner(lanes, hipFree);
    sum_waves<<<1, kThreads>>>(static_cast<Lanes*>(lanes));
    TRY(hipGetLastError());
    TRY(hipMemcpy(result, lanes, sizeof(Lanes), hipMemcpyDeviceToHost));
    return nullptr;
}

// `bytes` is a multiple of 4096. The first copy is not timed, as it loads the code.
const char* time_copy(size_t bytes, int repeats, double* seconds) {
    void* memory;
    TRY(hipMalloc(&memory, 2 * bytes));
    const DeviceMemory owner(memory, hipFree);
    TRY(hipMemset(memory, 1, bytes));
    const auto from = static_cast<float4*>(memory);
    const size_t count = bytes / sizeof(float4);
    copy<<<count / kThreads, kThreads>>>(from, from + count);
    TRY(hipDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) copy<<<count / kThreads, kThreads>>>(from, from + count);
    TRY(hipGetLastError());
    TRY(hipDeviceSynchronize());
    *seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
    return nullptr;
}
}
