// A kernel that includes nothing, so that trying it for many targets takes a moment. nvcc compiles it too.
#ifdef __HIP__
// What clang's launch stub refers to.
struct dim3 {
  unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, struct ihipStream_t*);
extern "C" int hipLaunchKernel_spt(const void*, dim3, dim3, void**, unsigned long, struct ihipStream_t*);
extern "C" __attribute__((device)) float __ocml_tanh_f32(float);

__attribute__((global)) void rocmbuild_trial(float* x) { *x = __ocml_tanh_f32(*x); }
#else
__global__ void rocmbuild_trial(float* x) { *x = tanhf(*x); }
#endif
