// What every function of the stand-in runtime shares. The types are those of the installed HIP headers.
#pragma once

#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include "gpu/config.h"
#include "isa/fault.h"

#define EXPORT extern "C" [[gnu::visibility("default")]]

namespace emu {

// One lock covers the whole runtime.
struct Lock {
  Lock();
  Lock(const Lock&) = delete;
  ~Lock();
};

// Keeps an error for hipGetLastError.
hipError_t recorded(hipError_t error);
hipError_t failed(const Fault& fault);

template <class Body>
hipError_t api(Body body) {
  Lock lock;
  try {
    return recorded(body());
  } catch (const Fault& fault) {
    return failed(fault);
  }
}

template <class T, class Value>
hipError_t answer(T* place, Value value) {
  if (!place) return recorded(hipErrorInvalidValue);
  *place = value;
  return hipSuccess;
}

inline hipError_t require(bool condition, hipError_t error) { return recorded(condition ? hipSuccess : error); }

bool is_stream(hipStream_t stream);

// Work is done at once, so an asynchronous function is its plain one on a valid stream.
#define ON_STREAM(call) (is_stream(stream) ? (call) : recorded(hipErrorInvalidHandle))

constexpr int kMaxThreads = 1024, kThreadsPerComputeUnit = 2048;

}  // namespace emu
