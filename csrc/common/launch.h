// The host side of the C ABI: entry points, the device and stream of a call, and kernel launches.
#pragma once

#include "common/vendor.h"

namespace rocmbuild {

// Lives for one call from Python. It makes the tensors' device current, and keeps the first error.
class Launcher {
 public:
  Launcher(int device, void* stream) : device_(device), previous_(device), stream_(static_cast<Stream>(stream)) {
    check(GPU_API(GetDevice)(&previous_));
    if (previous_ != device_) check(GPU_API(SetDevice)(device_));
  }

  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  int wave_size() {
    int lanes = 32;
#if defined(__HIP__)
    check(hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, device_));
#endif
    return lanes;
  }

  // Launches a kernel that takes one struct. An empty grid launches nothing, and neither does a call after an error.
  template <typename Args>
  void launch(void (*kernel)(Args), dim3 grid, int threads, const Args& args, size_t shared_bytes = 0) {
    if (error_ || grid.x == 0 || grid.y == 0 || grid.z == 0) return;
    const void* function = reinterpret_cast<const void*>(kernel);
#if !defined(__HIP__)
    if (shared_bytes > 48 * 1024) {  // CUDA grants more than this only on request.
      check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    }
#endif
    void* arguments[] = {const_cast<Args*>(&args)};
    check(GPU_API(LaunchKernel)(function, grid, dim3(threads), arguments, shared_bytes, stream_));
  }

  // A count of blocks, as the first size of a grid.
  unsigned blocks(int64_t count) {
    if (count > INT32_MAX) fail("the batch needs more blocks than a grid has; split it");
    return count;
  }

  void zero(void* memory, size_t bytes) {
    if (!error_) check(GPU_API(MemsetAsync)(memory, 0, bytes, stream_));
  }

  // The message must be a literal: Python reads it after the call returns.
  void fail(const char* message) {
    if (!error_) error_ = message;
  }

  // Gives the device back, and returns the first error. A destructor would make the library need libstdc++.
  const char* finish() {
    if (previous_ != device_) check(GPU_API(SetDevice)(previous_));
    return error_;
  }

 private:
  void check(GPU_API(Error_t) status) {
    if (status == GPU_API(Success)) return;
    fail(GPU_API(GetErrorString)(status));
    (void)GPU_API(GetLastError)();  // Or torch would report it again, against its own next kernel.
  }

  int device_;
  int previous_;
  Stream stream_;
  const char* error_ = nullptr;
};

}  // namespace rocmbuild

// Exports `void body(const Args&, Launcher&)` to Python as `name`, which returns null or an error message.
// `name`_size lets Python check that it packs the same struct. Use it outside any namespace.
#define ENTRY_POINT(name, Args, body)                                                                               \
  extern "C" __attribute__((visibility("default"))) int name##_size() { return sizeof(Args); }                      \
  extern "C" __attribute__((visibility("default"))) const char* name(const Args* args, int device, void* stream) { \
    rocmbuild::Launcher launcher(device, stream);                                                                   \
    body(*args, launcher);                                                                                          \
    return launcher.finish();                                                                                       \
  }
