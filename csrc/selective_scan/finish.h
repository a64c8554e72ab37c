// The last step of the backward pass: adds up the partial sums, in a fixed order, into the gradients that they make.
#pragma once

#include "selective_scan/step_sums.h"

namespace rocmbuild::scan {

constexpr int kFinishThreads = 256;

// The record in p.step_sums for one state and the chunk that holds `step`. Those of later states follow it.
template <typename K>
DEVICE float* find_records(const Problem& p, int slab, int batch, int group, int step, int state) {
  const int64_t row = (int64_t{slab} * p.batch + batch) * p.groups + group;
  const int64_t chunk = row * p.checkpoint_count() + step / K::kChunk;
  return p.step_sums.as<float>() + (chunk * p.states + state) * StepSums<K>::kRecord;
}

// One thread for each entry of a channel's sums.
template <typename Number>
DEVICE void finish_channel_sums(const Problem& p, int64_t index) {
  const int width = p.channel_sum_count();
  const int64_t size = int64_t{p.channels} * width;
  if (index >= size) return;
  Number sum{};
#pragma unroll 4
  for (int part = 0; part < p.segments * p.batch; ++part) sum = sum + p.channel_sums.as<Number>()[part * size + index];

  const int64_t channel = index / width;
  const int entry = index - channel * width;
  if (entry < p.states) {
    p.dA.as<Number>()[channel * p.states + entry] = sum;
  } else if (entry < width - 2) {
    p.dweight.as<Number>()[channel * p.states + entry - p.states] = sum;
  } else if (float* to = (entry == width - 2 ? p.dD : p.ddelta_bias).as<float>()) {
    to[channel] = real_part(sum);
  }
}

// One block for each chunk of dB and dC.
template <typename K>
DEVICE void finish_step_sums(const Problem& p, unsigned block) {
  constexpr int kScale = kParts<typename K::Number>, kWidth = kScale * K::kChunk;
  const int row = block / p.checkpoint_count(), start = block % p.checkpoint_count() * K::kChunk;
  const int side = threadIdx.x / kWidth % 2, index = threadIdx.x % kWidth;
  if (start + index / kScale >= p.length) return;
#pragma unroll 4
  for (int state = threadIdx.x / (2 * kWidth); state < p.states; state += kFinishThreads / (2 * kWidth)) {
    float sum = 0.0f;
#pragma unroll 1
    for (int slab = 0; slab < p.slabs; ++slab) {
      sum += find_records<K>(p, slab, row / p.groups, row % p.groups, start, state)[StepSums<K>::position(side, index)];
    }
    const Buffer to{side ? p.dC.data : p.dB.data, p.dB.dtype};
    to.write(((int64_t{row} * p.states + state) * p.length + start) * kScale + index, sum);
  }
}

HOST_DEVICE unsigned chunk_count(const Problem& p) { return p.batch * p.groups * p.checkpoint_count(); }

template <typename K>
__global__ __launch_bounds__(kFinishThreads) void scan_finish(const Problem p) {
  if (blockIdx.x < chunk_count(p)) return finish_step_sums<K>(p, blockIdx.x);
  finish_channel_sums<typename K::Number>(p, int64_t{blockIdx.x - chunk_count(p)} * kFinishThreads + threadIdx.x);
}

template <typename K>
void finish(const Problem& p, Launcher& launcher) {
  const unsigned channel_blocks = ceil_div<int64_t>(int64_t{p.channels} * p.channel_sum_count(), kFinishThreads);
  launcher.launch(scan_finish<K>, dim3(chunk_count(p) + channel_blocks), kFinishThreads, p);
}

}  // namespace rocmbuild::scan
