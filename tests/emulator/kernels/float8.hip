// 8-bit floats, converted by instructions on the device and by HIP's software on the host.
#include <hip/hip_runtime.h>

#include <hip/hip_fp8.h>

__host__ __device__ __hip_fp8_interpretation_t format(bool e5m2) {
  return e5m2 ? (FNUZ ? __HIP_E5M2_FNUZ : __HIP_E5M2) : (FNUZ ? __HIP_E4M3_FNUZ : __HIP_E4M3);
}

// `out` gets the bits of x as an 8-bit float, then their value twice: widened alone, and as one of a pair.
extern "C" __global__ void on_device(const float* in, int e5m2, float* out) {
  int bits = __hip_cvt_float_to_fp8(in[threadIdx.x], __HIP_SATFINITE, format(e5m2));
  out += 3 * threadIdx.x;
  out[0] = bits;
  out[1] = e5m2 ? __builtin_amdgcn_cvt_f32_bf8(bits << 16, 2) : __builtin_amdgcn_cvt_f32_fp8(bits << 8, 1);
  out[2] =
      e5m2 ? __builtin_amdgcn_cvt_pk_f32_bf8(bits << 24, true)[1] : __builtin_amdgcn_cvt_pk_f32_fp8(bits, false)[0];
}

extern "C" hipError_t on_host(const float* in, int e5m2, float* out, int count) {
  for (int i = 0; i < count; ++i, out += 3) {
    __hip_fp8_storage_t bits = __hip_cvt_float_to_fp8(in[i], __HIP_SATFINITE, format(e5m2));
    out[0] = bits;
    out[1] = out[2] = __hip_cvt_fp8_to_halfraw(bits, format(e5m2)).data;
  }
  return hipSuccess;
}
