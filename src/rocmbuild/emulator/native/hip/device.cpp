// The one emulated device, and its properties.
#include <stdio.h>
#include <unistd.h>

#include "hip/api.h"
#include "isa/text.h"

using namespace emu;

namespace {

size_t host_memory(int pages) { return size_t(sysconf(pages)) * sysconf(_SC_PAGESIZE); }

hipDeviceProp_t properties() {
  const Config& device = config();
  Text processor = Text(device.target).until(":");
  hipDeviceProp_t p{};
  snprintf(p.name, sizeof p.name, "Emulated %.*s", processor.size, processor.data);
  snprintf(p.gcnArchName, sizeof p.gcnArchName, "%s", device.target);
  p.major = device.generation;
  p.minor = processor.data[processor.size - 2] - '0';
  p.warpSize = device.wave_size;
  p.multiProcessorCount = device.compute_units;
  p.totalGlobalMem = host_memory(_SC_PHYS_PAGES);
  p.totalConstMem = p.memPitch = INT32_MAX;
  p.sharedMemPerBlock = p.sharedMemPerBlockOptin = device.lds_size;
  p.sharedMemPerMultiprocessor = p.maxSharedMemoryPerMultiProcessor = device.lds_size;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = p.maxThreadsDim[2] = kMaxThreads;
  p.maxThreadsPerMultiProcessor = kThreadsPerComputeUnit;
  p.maxBlocksPerMultiProcessor = kThreadsPerComputeUnit / device.wave_size;
  p.maxGridSize[0] = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = 65536;
  p.clockRate = p.clockInstructionRate = p.memoryClockRate = 1'000'000;  // kHz
  p.memoryBusWidth = 256;
  p.l2CacheSize = 4 << 20;
  p.textureAlignment = p.texturePitchAlignment = 256;
  p.canMapHostMemory = p.unifiedAddressing = p.managedMemory = p.hostRegisterSupported = 1;
  p.canUseHostPointerForRegisteredMem = p.memoryPoolsSupported = 1;
  return p;
}

}  // namespace

EXPORT hipError_t hipInit(unsigned) { return hipSuccess; }
EXPORT hipError_t hipRuntimeGetVersion(int* version) { return answer(version, HIP_VERSION); }
EXPORT hipError_t hipDriverGetVersion(int* version) { return answer(version, HIP_VERSION); }
EXPORT hipError_t hipGetDeviceCount(int* count) { return answer(count, 1); }
EXPORT hipError_t hipGetDevice(int* device) { return answer(device, 0); }
EXPORT hipError_t hipSetDevice(int device) { return require(device == 0, hipErrorInvalidDevice); }
EXPORT hipError_t hipDeviceGet(hipDevice_t* handle, int device) {
  return device ? hipSetDevice(device) : answer(handle, 0);
}
EXPORT hipError_t hipSetDeviceFlags(unsigned) { return hipSuccess; }
EXPORT hipError_t hipDeviceSetLimit(hipLimit_t, size_t) { return hipSuccess; }
EXPORT hipError_t hipDeviceSetCacheConfig(hipFuncCache_t) { return hipSuccess; }
EXPORT hipError_t hipDeviceSynchronize() { return hipSuccess; }
EXPORT hipError_t hipDeviceReset() { return hipSuccess; }

EXPORT hipError_t hipGetDeviceProperties(hipDeviceProp_t* result, int device) {
  return device ? recorded(hipErrorInvalidDevice) : answer(result, properties());
}

EXPORT hipError_t hipDeviceGetName(char* name, int room, hipDevice_t device) {
  if (!name || room <= 0) return recorded(hipErrorInvalidValue);
  snprintf(name, room, "%s", properties().name);
  return hipSetDevice(device);
}

EXPORT hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  if (free) *free = host_memory(_SC_AVPHYS_PAGES);
  if (total) *total = host_memory(_SC_PHYS_PAGES);
  return hipSuccess;
}

EXPORT hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  if (device) return recorded(hipErrorInvalidDevice);
  hipDeviceProp_t p = properties();
#define ATTRIBUTE(name, member) \
  case hipDeviceAttribute##name: return answer(value, p.member)
  switch (attribute) {
    ATTRIBUTE(WarpSize, warpSize);
    ATTRIBUTE(MultiprocessorCount, multiProcessorCount);
    ATTRIBUTE(PhysicalMultiProcessorCount, multiProcessorCount);
    ATTRIBUTE(ComputeCapabilityMajor, major);
    ATTRIBUTE(ComputeCapabilityMinor, minor);
    ATTRIBUTE(MaxThreadsPerBlock, maxThreadsPerBlock);
    ATTRIBUTE(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor);
    ATTRIBUTE(MaxBlocksPerMultiProcessor, maxBlocksPerMultiProcessor);
    ATTRIBUTE(MaxBlockDimX, maxThreadsDim[0]);
    ATTRIBUTE(MaxBlockDimY, maxThreadsDim[1]);
    ATTRIBUTE(MaxBlockDimZ, maxThreadsDim[2]);
    ATTRIBUTE(MaxGridDimX, maxGridSize[0]);
    ATTRIBUTE(MaxGridDimY, maxGridSize[1]);
    ATTRIBUTE(MaxGridDimZ, maxGridSize[2]);
    ATTRIBUTE(MaxSharedMemoryPerBlock, sharedMemPerBlock);
    ATTRIBUTE(SharedMemPerBlockOptin, sharedMemPerBlockOptin);
    ATTRIBUTE(SharedMemPerMultiprocessor, sharedMemPerMultiprocessor);
    ATTRIBUTE(MaxSharedMemoryPerMultiprocessor, maxSharedMemoryPerMultiProcessor);
    ATTRIBUTE(MaxRegistersPerBlock, regsPerBlock);
    ATTRIBUTE(MaxRegistersPerMultiprocessor, regsPerMultiprocessor);
    ATTRIBUTE(TotalConstantMemory, totalConstMem);
    ATTRIBUTE(L2CacheSize, l2CacheSize);
    ATTRIBUTE(ClockRate, clockRate);
    ATTRIBUTE(WallClockRate, clockRate);
    ATTRIBUTE(MemoryClockRate, memoryClockRate);
    ATTRIBUTE(MemoryBusWidth, memoryBusWidth);
    ATTRIBUTE(Integrated, integrated);
    ATTRIBUTE(ComputeMode, computeMode);
    ATTRIBUTE(ConcurrentKernels, concurrentKernels);
    ATTRIBUTE(CooperativeLaunch, cooperativeLaunch);
    ATTRIBUTE(CanMapHostMemory, canMapHostMemory);
    ATTRIBUTE(UnifiedAddressing, unifiedAddressing);
    ATTRIBUTE(ManagedMemory, managedMemory);
    ATTRIBUTE(MemoryPoolsSupported, memoryPoolsSupported);
    ATTRIBUTE(PciBusId, pciBusID);
    ATTRIBUTE(PciDeviceId, pciDeviceID);
    ATTRIBUTE(AsicRevision, asicRevision);
    default: return recorded(hipErrorInvalidValue);
  }
}
