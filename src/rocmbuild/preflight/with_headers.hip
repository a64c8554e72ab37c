// Shows that the HIP headers, the C++ library and the device libraries work together.
#include <hip/hip_runtime.h>

#if HIP_VERSION_MAJOR * 100 + HIP_VERSION_MINOR != EXPECTED_HIP
#error "the compiler finds the HIP headers of another install"
#endif

__global__ void trial(float* x) { x[threadIdx.x] = tanhf(x[threadIdx.x]); }
