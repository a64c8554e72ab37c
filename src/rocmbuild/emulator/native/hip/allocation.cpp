// Allocating, registering, copying and filling memory.
#include <string.h>

#include "gpu/memory.h"
#include "hip/api.h"

using namespace emu;

namespace {

hipError_t make(void** pointer, size_t size, Owner owner) {
  return api([&] {
    if (!pointer) return hipErrorInvalidValue;
    *pointer = size ? allocate(size, owner) : nullptr;
    return size && !*pointer ? hipErrorOutOfMemory : hipSuccess;
  });
}

// Whether a range is acceptable. On the device's side of a copy it must lie in an allocation, and on the host's
// it must not run off the end of one that the runtime made.
bool valid(const void* start, size_t size, bool on_device) {
  Allocation allocation = allocation_at(as<u64>(start));
  if (!start || allocation.holds(as<u64>(start), size)) return start;
  bool host = !allocation.size || allocation.owner == Owner::Registered;
  return host && (!on_device || config().allow_host_memory);
}

template <class T>
hipError_t fill(void* start, T value, size_t count) {
  return api([&] {
    if (count && !valid(start, count * sizeof(T), true)) return hipErrorInvalidValue;
    for (size_t i = 0; i < count; ++i) memcpy(static_cast<T*>(start) + i, &value, sizeof value);
    return hipSuccess;
  });
}

}  // namespace

EXPORT hipError_t hipMalloc(void** pointer, size_t size) { return make(pointer, size, Owner::Device); }
EXPORT hipError_t hipExtMallocWithFlags(void** pointer, size_t size, unsigned) { return hipMalloc(pointer, size); }
EXPORT hipError_t hipMallocAsync(void** pointer, size_t size, hipStream_t stream) {
  return ON_STREAM(hipMalloc(pointer, size));
}
EXPORT hipError_t hipMallocManaged(void** pointer, size_t size, unsigned) {
  return make(pointer, size, Owner::Managed);
}
EXPORT hipError_t hipHostMalloc(void** pointer, size_t size, unsigned) { return make(pointer, size, Owner::Pinned); }
EXPORT hipError_t hipHostAlloc(void** pointer, size_t size, unsigned) { return make(pointer, size, Owner::Pinned); }
EXPORT hipError_t hipMallocHost(void** pointer, size_t size) { return make(pointer, size, Owner::Pinned); }

EXPORT hipError_t hipMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  return pitch ? hipMalloc(pointer, (*pitch = (width + 255) / 256 * 256) * height) : recorded(hipErrorInvalidValue);
}

EXPORT hipError_t hipFree(void* pointer) {
  return api([&] {
    if (!pointer) return hipSuccess;
    Allocation allocation = allocation_at(as<u64>(pointer));
    if (allocation.start != as<u64>(pointer) || allocation.owner >= Owner::Registered) return hipErrorInvalidValue;
    release(pointer);
    return hipSuccess;
  });
}

EXPORT hipError_t hipFreeAsync(void* pointer, hipStream_t stream) { return ON_STREAM(hipFree(pointer)); }
EXPORT hipError_t hipHostFree(void* pointer) { return hipFree(pointer); }
EXPORT hipError_t hipFreeHost(void* pointer) { return hipFree(pointer); }

EXPORT hipError_t hipHostRegister(void* start, size_t size, unsigned) {
  return api([&] {
    if (!start || !size) return hipErrorInvalidValue;
    return adopt(as<u64>(start), size) ? hipSuccess : hipErrorHostMemoryAlreadyRegistered;
  });
}

EXPORT hipError_t hipHostUnregister(void* start) {
  return api([&] {
    Allocation allocation = allocation_at(as<u64>(start));
    if (allocation.start != as<u64>(start) || allocation.owner != Owner::Registered)
      return hipErrorHostMemoryNotRegistered;
    disown(allocation.start);
    return hipSuccess;
  });
}

EXPORT hipError_t hipHostGetDevicePointer(void** result, void* pointer, unsigned) {
  return api([&] { return valid(pointer, 1, true) ? answer(result, pointer) : hipErrorInvalidValue; });
}

EXPORT hipError_t hipPointerGetAttributes(hipPointerAttribute_t* result, const void* pointer) {
  return api([&] {
    Allocation allocation = allocation_at(as<u64>(pointer));
    hipPointerAttribute_t found{};
    bool on_host = allocation.owner == Owner::Pinned || allocation.owner == Owner::Registered;
    found.isManaged = allocation.owner == Owner::Managed;
    found.type = !allocation.size  ? hipMemoryTypeUnregistered
                 : found.isManaged ? hipMemoryTypeManaged
                 : on_host         ? hipMemoryTypeHost
                                   : hipMemoryTypeDevice;
    if (allocation.size) found.devicePointer = const_cast<void*>(pointer);
    if (on_host || found.isManaged) found.hostPointer = found.devicePointer;
    return answer(result, found);
  });
}

EXPORT hipError_t hipMemPrefetchAsync(const void*, size_t, int, hipStream_t stream) { return ON_STREAM(hipSuccess); }
EXPORT hipError_t hipMemAdvise(const void*, size_t, hipMemoryAdvise, int) { return hipSuccess; }

EXPORT hipError_t hipMemcpy(void* to, const void* from, size_t size, hipMemcpyKind kind) {
  return api([&] {
    if (!size) return hipSuccess;
    bool both = kind == hipMemcpyDeviceToDevice;
    if (!valid(to, size, both || kind == hipMemcpyHostToDevice) ||
        !valid(from, size, both || kind == hipMemcpyDeviceToHost))
      return hipErrorInvalidValue;
    memmove(to, from, size);
    return hipSuccess;
  });
}

EXPORT hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind kind, hipStream_t stream) {
  return ON_STREAM(hipMemcpy(to, from, size, kind));
}

EXPORT hipError_t hipMemcpyWithStream(void* to, const void* from, size_t size, hipMemcpyKind kind, hipStream_t stream) {
  return hipMemcpyAsync(to, from, size, kind, stream);
}

EXPORT hipError_t hipMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, hipMemcpyKind kind) {
  hipError_t error = require(width <= to_pitch && width <= from_pitch, hipErrorInvalidPitchValue);
  for (size_t row = 0; row < height && !error; ++row)
    error =
        hipMemcpy(static_cast<u8*>(to) + row * to_pitch, static_cast<const u8*>(from) + row * from_pitch, width, kind);
  return error;
}

EXPORT hipError_t hipMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                                   size_t height, hipMemcpyKind kind, hipStream_t stream) {
  return ON_STREAM(hipMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind));
}

// HIP 7 made the source of these const, so they are defined under their symbols' names, apart from the declarations.
#define DIRECTED_COPY(name, kind)                                                                              \
  EXPORT hipError_t copy##name(void*, const void*, size_t) asm("hipMemcpy" #name);                             \
  hipError_t copy##name(void* to, const void* from, size_t size) { return hipMemcpy(to, from, size, kind); }   \
  EXPORT hipError_t copy##name##Async(void*, const void*, size_t, hipStream_t) asm("hipMemcpy" #name "Async"); \
  hipError_t copy##name##Async(void* to, const void* from, size_t size, hipStream_t stream) {                  \
    return hipMemcpyAsync(to, from, size, kind, stream);                                                       \
  }
DIRECTED_COPY(HtoD, hipMemcpyHostToDevice)
DIRECTED_COPY(DtoH, hipMemcpyDeviceToHost)
DIRECTED_COPY(DtoD, hipMemcpyDeviceToDevice)

EXPORT hipError_t hipMemset(void* start, int value, size_t size) { return fill<u8>(start, value, size); }
EXPORT hipError_t hipMemsetD8(hipDeviceptr_t start, u8 value, size_t count) { return fill(start, value, count); }
EXPORT hipError_t hipMemsetD16(hipDeviceptr_t start, u16 value, size_t count) { return fill(start, value, count); }
EXPORT hipError_t hipMemsetD32(hipDeviceptr_t start, int value, size_t count) { return fill(start, value, count); }

EXPORT hipError_t hipMemsetAsync(void* start, int value, size_t size, hipStream_t stream) {
  return ON_STREAM(hipMemset(start, value, size));
}

EXPORT hipError_t hipMemsetD32Async(hipDeviceptr_t start, int value, size_t count, hipStream_t stream) {
  return ON_STREAM(hipMemsetD32(start, value, count));
}
