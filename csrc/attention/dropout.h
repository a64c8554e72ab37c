// The dropout mask, as a hash of (seed, sequence, head, query, key). Any tiling gives the same mask, so none is stored.
#pragma once

#include "attention/problem.h"

namespace rocmbuild::attention {

// The mask of one head of one sequence.
class DropoutMask {
 public:
  DEVICE DropoutMask(const Problem& p, int sequence, int head) : threshold_(p.dropout * 4294967296.0f) {
    const uint32_t* seed = p.seed.as<uint32_t>();
    query_salt_ = mix(seed[0] + sequence * p.heads + head);
    key_salt_ = mix(seed[1] ^ query_salt_);
  }

  DEVICE bool keeps(uint32_t query, uint32_t key) const {
    return mix((query * 0x9e3779b1u + query_salt_) ^ (key * 0x27d4eb2fu + key_salt_)) >= threshold_;
  }

 private:
  // MurmurHash3's finaliser, less the last shift, which changes only the low bits.
  static DEVICE uint32_t mix(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    return (bits ^ bits >> 13) * 0xc2b2ae35u;
  }

  uint32_t threshold_, query_salt_, key_salt_;
};

DEVICE float survivor_scale(const Problem& p) { return fast_reciprocal(1.0f - p.dropout); }

}  // namespace rocmbuild::attention
