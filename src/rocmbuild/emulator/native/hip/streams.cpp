// Streams and events. Work is done when it is submitted, so they only have to be valid.
#include <time.h>

#include "hip/api.h"

using namespace emu;

// Each kind is a list of its live handles.
struct ihipStream_t {
  unsigned flags;
  int priority;
  ihipStream_t* next = nullptr;
};

struct ihipEvent_t {
  unsigned flags;
  double milliseconds = -1;  // when it was recorded
  ihipEvent_t* next = nullptr;
};

namespace {

template <class T>
T* live = nullptr;

// The link that points to the handle, which is the list's null end if the handle is not live.
template <class T>
T*& link_to(T* handle) {
  T** link = &live<T>;
  while (*link && *link != handle) link = &(*link)->next;
  return *link;
}

template <class T>
hipError_t create(T** handle, T content) {
  return api([&] {
    if (!handle) return hipErrorInvalidValue;
    content.next = live<T>;
    return answer(handle, live<T> = new T(content));
  });
}

template <class T>
hipError_t destroy(T* handle) {
  return api([&] {
    T*& link = link_to(handle);
    if (!link) return hipErrorInvalidHandle;
    link = handle->next;
    delete handle;
    return hipSuccess;
  });
}

bool is_default(hipStream_t stream) { return as<u64>(stream) <= 2; }  // null, legacy or per-thread

bool is_event(hipEvent_t event) {
  Lock lock;
  return link_to(event);
}

hipError_t check(bool valid) { return require(valid, hipErrorInvalidHandle); }

}  // namespace

bool emu::is_stream(hipStream_t stream) {
  Lock lock;
  return is_default(stream) || link_to(stream);
}

EXPORT hipError_t hipStreamCreate(hipStream_t* stream) { return create(stream, {0, 0}); }
EXPORT hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) { return create(stream, {flags, 0}); }

EXPORT hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned flags, int priority) {
  return create(stream, {flags, clamp(priority, -1, 1)});
}

EXPORT hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(stream); }
EXPORT hipError_t hipStreamSynchronize(hipStream_t stream) { return ON_STREAM(hipSuccess); }
EXPORT hipError_t hipStreamQuery(hipStream_t stream) { return ON_STREAM(hipSuccess); }
EXPORT hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned) {
  return ON_STREAM(check(is_event(event)));
}
EXPORT int hipGetStreamDeviceId(hipStream_t stream) { return is_stream(stream) ? 0 : -1; }
EXPORT hipError_t hipStreamGetDevice(hipStream_t stream, hipDevice_t* device) { return ON_STREAM(answer(device, 0)); }

EXPORT hipError_t hipStreamGetFlags(hipStream_t stream, unsigned* flags) {
  return ON_STREAM(answer(flags, is_default(stream) ? 0 : stream->flags));
}

EXPORT hipError_t hipStreamGetPriority(hipStream_t stream, int* priority) {
  return ON_STREAM(answer(priority, is_default(stream) ? 0 : stream->priority));
}

EXPORT hipError_t hipDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 1;
  if (greatest) *greatest = -1;
  return hipSuccess;
}

EXPORT hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  return ON_STREAM(answer(status, hipStreamCaptureStatusNone));
}

EXPORT hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
  return ON_STREAM(function ? (function(data), hipSuccess) : recorded(hipErrorInvalidValue));
}

EXPORT hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t function, void* data, unsigned) {
  return ON_STREAM(function ? (function(stream, hipSuccess, data), hipSuccess) : recorded(hipErrorInvalidValue));
}

EXPORT hipError_t hipEventCreate(hipEvent_t* event) { return create(event, {0}); }
EXPORT hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) { return create(event, {flags}); }
EXPORT hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
EXPORT hipError_t hipEventSynchronize(hipEvent_t event) { return check(is_event(event)); }
EXPORT hipError_t hipEventQuery(hipEvent_t event) { return check(is_event(event)); }

EXPORT hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return is_event(event) ? ON_STREAM(answer(&event->milliseconds, now.tv_sec * 1e3 + now.tv_nsec * 1e-6))
                         : check(false);
}

EXPORT hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  auto timed = [](hipEvent_t event) {
    return is_event(event) && event->milliseconds >= 0 && !(event->flags & hipEventDisableTiming);
  };
  return timed(start) && timed(stop) ? answer(milliseconds, stop->milliseconds - start->milliseconds) : check(false);
}
