// Launching kernels, and what can be asked about them.
#include "gpu/dispatch.h"
#include "hip/api.h"
#include "hip/registry.h"

using namespace emu;

namespace {

// The <<<...>>> syntax pushes one of these, and the kernel's host stub pops it. An argument may launch in between.
struct Configuration {
  dim3 grid, block;
  size_t lds;
  hipStream_t stream;
  Configuration* below;
};

thread_local Configuration* configuration = nullptr;
u64 instructions = 0;

Extent extent(dim3 size) { return {size.x, size.y, size.z}; }

hipError_t validate(const Launch& launch, size_t dynamic_lds) {
  Extent grid = launch.grid, block = launch.block;
  if (!grid.volume() || !block.volume() || block.volume() > kMaxThreads) return hipErrorInvalidConfiguration;
  if (u64(grid.x) * block.x > UINT32_MAX || grid.y > 65536 || grid.z > 65536) return hipErrorInvalidConfiguration;
  if (dynamic_lds > config().lds_size - lesser(launch.kernel.descriptor->lds_size, config().lds_size))
    return hipErrorInvalidValue;
  bool takes_arguments = !launch.kernel.arguments.empty() && !launch.kernel.arguments[0].kind.starts("hidden_");
  if (takes_arguments && !launch.arguments && !launch.packed) return hipErrorInvalidValue;
  return block.volume() > launch.kernel.max_threads ? hipErrorLaunchFailure : hipSuccess;
}

hipError_t launch(const Kernel& kernel, dim3 grid, dim3 block, size_t lds, hipStream_t stream, void** arguments,
                  const void* packed) {
  if (!is_stream(stream)) return hipErrorInvalidHandle;
  Launch launch{kernel, extent(grid), extent(block), u32(lds), arguments, static_cast<const u8*>(packed)};
  hipError_t error = validate(launch, lds);
  if (!error) instructions += run(launch);
  return error;
}

template <class Use>
hipError_t with_kernel(const void* function, Use use) {
  return api([&] {
    const Kernel* kernel = registered_kernel(function);
    return kernel ? use(*kernel) : hipErrorInvalidDeviceFunction;
  });
}

// By threads and LDS alone: registers do not limit an emulated compute unit.
int resident_blocks(const Kernel& kernel, int threads, size_t dynamic_lds) {
  size_t lds = kernel.descriptor->lds_size + dynamic_lds;
  return lesser<size_t>(kThreadsPerComputeUnit / greater(threads, kernel.wave_size()),
                        config().lds_size / greater<size_t>(lds, 1));
}

}  // namespace

// For the benchmark.
EXPORT u64 rocmbuildEmulatedInstructions() { return instructions; }

EXPORT hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t lds, hipStream_t stream) {
  configuration = new Configuration{grid, block, lds, stream, configuration};
  return hipSuccess;
}

EXPORT hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* lds, hipStream_t* stream) {
  Configuration* top = configuration;
  if (!top) return recorded(hipErrorMissingConfiguration);
  *grid = top->grid, *block = top->block, *lds = top->lds, *stream = top->stream;
  configuration = top->below;
  delete top;
  return hipSuccess;
}

EXPORT hipError_t hipLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments, size_t lds,
                                  hipStream_t stream) {
  return with_kernel(
      function, [&](const Kernel& kernel) { return launch(kernel, grid, block, lds, stream, arguments, nullptr); });
}

EXPORT hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned lds,
                                        hipStream_t stream, void** arguments, void** extra) {
  return api([&] {
    if (!function) return hipErrorInvalidHandle;
    if (extra && (arguments || extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER)) return hipErrorInvalidValue;
    return launch(*as<const Kernel*>(function), {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, lds, stream,
                  arguments, extra ? extra[1] : nullptr);
  });
}

EXPORT hipError_t hipFuncGetAttributes(hipFuncAttributes* result, const void* function) {
  return with_kernel(function, [&](const Kernel& kernel) {
    hipFuncAttributes attributes{};
    attributes.sharedSizeBytes = kernel.descriptor->lds_size;
    attributes.maxDynamicSharedSizeBytes = config().lds_size - kernel.descriptor->lds_size;
    attributes.localSizeBytes = kernel.descriptor->scratch_size;
    attributes.maxThreadsPerBlock = kernel.max_threads;
    attributes.numRegs = kernel.vgprs;
    return answer(result, attributes);
  });
}

EXPORT hipError_t hipFuncSetAttribute(const void* function, hipFuncAttribute attribute, int value) {
  return with_kernel(function, [&](const Kernel& kernel) {
    bool fits = value >= 0 && value + kernel.descriptor->lds_size <= config().lds_size;
    return attribute != hipFuncAttributeMaxDynamicSharedMemorySize || fits ? hipSuccess : hipErrorInvalidValue;
  });
}

EXPORT hipError_t hipFuncSetCacheConfig(const void*, hipFuncCache_t) { return hipSuccess; }

EXPORT hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                               size_t lds) {
  return with_kernel(function,
                     [&](const Kernel& kernel) { return answer(blocks, resident_blocks(kernel, threads, lds)); });
}

EXPORT hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function, int threads,
                                                                        size_t lds, unsigned) {
  return hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, lds);
}

EXPORT hipError_t hipOccupancyMaxPotentialBlockSize(int* grid, int* block, const void* function, size_t lds, int most) {
  return with_kernel(function, [&](const Kernel& kernel) {
    int threads = lesser<int>(kernel.max_threads, most > 0 ? most : kMaxThreads);
    if (!block) return hipErrorInvalidValue;
    *block = threads;
    return answer(grid, resident_blocks(kernel, threads, lds) * config().compute_units);
  });
}
