// The runtime's lock, and its error reporting.
#include <pthread.h>
#include <stdio.h>

#include "gpu/report.h"
#include "hip/api.h"
#include "hip/unsupported.h"

namespace emu {
namespace {

pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
thread_local hipError_t last_error = hipSuccess;

struct Description {
  hipError_t error;
  const char *name, *text;
};

// The errors that this runtime can give, in HIP's words.
#define ERROR(name, text) {name, #name, text}
constexpr Description kDescriptions[] = {
    ERROR(hipSuccess, "no error"),
    ERROR(hipErrorInvalidValue, "invalid argument"),
    ERROR(hipErrorOutOfMemory, "out of memory"),
    ERROR(hipErrorInvalidConfiguration, "invalid configuration argument"),
    ERROR(hipErrorInvalidPitchValue, "invalid pitch argument"),
    ERROR(hipErrorInvalidSymbol, "invalid device symbol"),
    ERROR(hipErrorMissingConfiguration, "__global__ function call is not configured"),
    ERROR(hipErrorInvalidDeviceFunction, "invalid device function"),
    ERROR(hipErrorInvalidDevice, "invalid device ordinal"),
    ERROR(hipErrorNoBinaryForGpu, "no kernel image is available for execution on the device"),
    ERROR(hipErrorFileNotFound, "file not found"),
    ERROR(hipErrorInvalidHandle, "invalid resource handle"),
    ERROR(hipErrorNotFound, "named symbol not found"),
    ERROR(hipErrorIllegalAddress, "an illegal memory access was encountered"),
    ERROR(hipErrorAssert, "device-side assert triggered"),
    ERROR(hipErrorHostMemoryAlreadyRegistered, "part or all of the requested memory range is already mapped"),
    ERROR(hipErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region"),
    ERROR(hipErrorLaunchFailure, "unspecified launch failure"),
    ERROR(hipErrorNotSupported, "operation not supported"),
};

Description describe(hipError_t error) {
  for (const Description& description : kDescriptions)
    if (description.error == error) return description;
  return ERROR(hipErrorUnknown, "unknown error");
}

}  // namespace

Lock::Lock() { pthread_mutex_lock(&mutex); }
Lock::~Lock() { pthread_mutex_unlock(&mutex); }

hipError_t recorded(hipError_t error) { return error == hipSuccess ? error : last_error = error; }

int refuse_call(const char* name, bool& warned) {
  if (!warned) fprintf(stderr, "rocmbuild: warning: the emulator has no %s; it returns hipErrorNotSupported\n", name);
  warned = true;
  return recorded(hipErrorNotSupported);
}

hipError_t failed(const Fault& fault) {
  if (!fault.reported) report_fault(fault.message);
  if (fault.kind == Fault::Address) return recorded(hipErrorIllegalAddress);
  return recorded(fault.kind == Fault::Trap ? hipErrorAssert : hipErrorLaunchFailure);
}

}  // namespace emu

using namespace emu;

EXPORT hipError_t hipPeekAtLastError() { return last_error; }

EXPORT hipError_t hipGetLastError() {
  hipError_t error = last_error;
  last_error = hipSuccess;
  return error;
}

EXPORT hipError_t hipExtGetLastError() { return hipGetLastError(); }
EXPORT const char* hipGetErrorName(hipError_t error) { return describe(error).name; }
EXPORT const char* hipGetErrorString(hipError_t error) { return describe(error).text; }
