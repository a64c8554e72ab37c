// The launch ABI, after "Initial Kernel Execution State" in LLVM's AMDGPUUsage.
#include "gpu/dispatch.h"

#include "gpu/config.h"
#include "gpu/hostcall.h"

namespace emu {
namespace {

constexpr u32 kDynamicStack = 16 << 10;  // for each lane of a kernel with recursion or indirect calls

// hsa_kernel_dispatch_packet_t
struct Packet {
  u16 header, dimensions, block[3], reserved;
  u32 threads[3], scratch_size, lds_size;
  u64 kernel, kernargs, unused[2];
};
static_assert(sizeof(Packet) == 64);

u32 component(Extent extent, Text name) { return name == "x" ? extent.x : name == "y" ? extent.y : extent.z; }

// The compiler rounds loads of arguments up to whole blocks.
u32 padded(u32 size) { return (size + 127) / 64 * 64; }

}  // namespace

Dispatch::Dispatch(const Launch& launch)
    : launch(launch),
      lds_size(launch.kernel.descriptor->lds_size + launch.dynamic_lds),
      scratch_size((launch.kernel.descriptor->scratch_size + 3) / 4 * 4 +
                   (launch.kernel.dynamic_stack ? kDynamicStack : 0)),
      kernargs_(padded(launch.kernel.descriptor->kernarg_size)),
      packet_(sizeof(Packet)) {
  write_arguments();
  write_packet();
}

void Dispatch::write_arguments() {
  int given = 0;
  for (Argument argument : launch.kernel.arguments) {
    u8* place = kernargs_.data + argument.offset;
    if (argument.kind.drop("hidden_")) {
      u64 value = hidden_argument(argument.kind);
      memcpy(place, &value, lesser(argument.size, 8u));
    } else {
      memcpy(place, launch.arguments ? launch.arguments[given++] : launch.packed + argument.offset, argument.size);
    }
  }
}

// The rest are zero: offsets and remainders, and pointers to services that the emulator does not have.
u64 Dispatch::hidden_argument(Text kind) const {
  if (kind.drop("block_count_")) return component(launch.grid, kind);
  if (kind.drop("group_size_")) return component(launch.block, kind);
  if (kind == "grid_dims") return 3;
  if (kind == "dynamic_lds_size") return launch.dynamic_lds;
  if (kind == "shared_base") return kSharedAperture;
  if (kind == "private_base") return kPrivateAperture;
  return kind == "hostcall_buffer" ? fresh_hostcall_buffer() : 0;
}

void Dispatch::write_packet() {
  Extent grid = launch.grid, block = launch.block;
  Packet packet{0,
                3,
                {u16(block.x), u16(block.y), u16(block.z)},
                0,
                {grid.x * block.x, grid.y * block.y, grid.z * block.z},
                scratch_size,
                lds_size,
                as<u64>(launch.kernel.descriptor),
                kernargs_.address(),
                {}};
  memcpy(packet_.data, &packet, sizeof packet);
}

void Dispatch::start(Wave& wave, Extent group, int index) const {
  const Descriptor& descriptor = *launch.kernel.descriptor;
  wave.size = launch.kernel.wave_size();
  wave.index = index;
  wave.pc = as<u64>(&descriptor) + descriptor.entry_offset;
  wave.state = Wave::Running;
  wave.mode = descriptor.rsrc1 >> 12 & 0xFF;
  wave.scc = wave.signalled = false;
  wave.indexed = 0;
  set_scalars(wave, group);
  set_vectors(wave);
}

void Dispatch::set_scalars(Wave& wave, Extent group) const {
  const Descriptor& descriptor = *launch.kernel.descriptor;
  poison(wave.s, sizeof wave.s);
  wave.set_pair(kExec, low_bits(lesser<u64>(wave.size, launch.block.volume() - wave.index * wave.size)));
  int next = 0;
  auto give = [&](bool wanted, int count, u64 value) {
    for (int i = 0; wanted && i < count; ++i) wave.s[next++] = value >> 32 * i;
  };
  auto has = [&](int bit) { return descriptor.properties >> bit & 1; };
  give(has(0), 2, 0);                                 // the scratch buffer: based at 0,
  give(has(0), 2, u64{1} << (32 + 23) | 0xFFFFFFFF);  // unbounded, with data for each lane
  give(has(1), 2, packet_.address());
  give(has(2), 2, 0);  // queue
  give(has(3), 2, kernargs_.address());
  give(has(4), 2, 0);  // dispatch id
  give(has(5), 2, 0);  // flat scratch base
  give(has(6), 1, scratch_size);

  // Kernels with preloaded arguments begin with code that loads them for hardware that cannot, so none are given.
  next = descriptor.rsrc2 >> 1 & 31;
  if (config().generation >= 12) {
    wave.s[kTtmp + 7] = group.y | group.z << 16;
    wave.s[kTtmp + 8] = wave.index << 25;
    wave.s[kTtmp + 9] = group.x;
    return;
  }
  give(descriptor.rsrc2 >> 7 & 1, 1, group.x);
  give(descriptor.rsrc2 >> 8 & 1, 1, group.y);
  give(descriptor.rsrc2 >> 9 & 1, 1, group.z);
  give(descriptor.rsrc2 >> 10 & 1, 1, 0);      // workgroup information
  give(descriptor.rsrc2 & 1 && has(0), 1, 0);  // the wave's offset into scratch
}

void Dispatch::set_vectors(Wave& wave) const {
  const Kernel& kernel = launch.kernel;
  poison(wave.v, sizeof(Lanes) * clamp<u32>(kernel.vgprs, 3, kAgpr));
  poison(wave.v + kAgpr, sizeof(Lanes) * lesser<u32>(kernel.agprs, kVectors - kAgpr));
  Text target = config().target;
  bool packed =
      config().generation >= 11 || target.starts("gfx90a") || target.starts("gfx94") || target.starts("gfx95");
  u32 dimensions = 1 + (kernel.descriptor->rsrc2 >> 11 & 3);
  for (int lane : Each{wave.exec()}) {
    Extent thread = launch.block.position(wave.index * wave.size + lane);
    u32 ids[] = {thread.x, thread.y, thread.z};
    wave.v[0][lane] = thread.x;
    for (u32 i = 1; i < dimensions; ++i) {
      if (packed) wave.v[0][lane] |= ids[i] << 10 * i;
      else wave.v[i][lane] = ids[i];
    }
  }
}

}  // namespace emu
