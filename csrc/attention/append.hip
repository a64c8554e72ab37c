// Before a decode step: writes new keys and values into the cache, and applies rotary embedding to keys and queries.
#include "attention/problem.h"
#include "common/launch.h"

namespace rocmbuild::attention {

struct AppendArgs {
  View<4> new_k, new_v;
  View<4> rotated_q;  // Absent without rotary embedding.
  View<2> cos, sin;
  Problem problem;  // Its q is not rotated yet, and its k and v are the caches.
  int rotary_size, rotary_positions, interleaved;
  int queries_advance;  // If not, every query is rotated as the first new key is.
};

// This thread's column of a row, rotated for `position`.
DEVICE float rotated(const AppendArgs& args, const View<4>& rows, int sequence, int token, int head, int position) {
  const int column = threadIdx.x, half = args.rotary_size / 2;
  const float own = rows.get(sequence, token, head, column);
  if (column >= args.rotary_size) return own;
  const bool second = args.interleaved ? column % 2 : column >= half;
  const int pair = args.interleaved ? column / 2 : column - second * half;
  const int distance = args.interleaved ? 1 : half;
  const float partner = rows.get(sequence, token, head, second ? column - distance : column + distance);
  position = min(position, args.rotary_positions - 1);
  const float sine = args.sin.get(position, pair);
  return own * args.cos.get(position, pair) + partner * (second ? sine : -sine);
}

// A thread takes a column, and a block one row: first a sequence's new keys, each with its value, then its queries.
__global__ void __launch_bounds__(256) append(const AppendArgs args) {
  const Problem& p = args.problem;
  const unsigned key_rows = p.appended * p.key_heads;
  const unsigned rows = key_rows + (args.rotated_q ? p.max_queries * p.heads : 0);
  const unsigned sequence = blockIdx.x / rows, row = blockIdx.x % rows, column = threadIdx.x;
  const int length =
      p.cache_lengths ? read_index(p.cache_lengths, sequence, 0, p.key_capacity) : p.max_keys - p.appended;
  if (row >= key_rows) {
    const int token = (row - key_rows) / p.heads, head = (row - key_rows) % p.heads;
    const float value = rotated(args, p.q, sequence, token, head, length + args.queries_advance * token);
    return args.rotated_q.write(args.rotated_q.offset(sequence, token, head, column), value);
  }
  const int token = row / p.key_heads, head = row % p.key_heads, position = length + token;
  if (position >= p.key_capacity) return;
  const Span slot = contiguous_keys(p, sequence, {find_keys(p, sequence).batch, 0, p.key_capacity}, position);
  const float key = rotated(args, args.new_k, sequence, token, head, position);
  p.k.write(p.k.offset(slot.batch, slot.start, head, column), key);
  *p.v.at<uint16_t>(slot.batch, slot.start, head, column) = *args.new_v.at<uint16_t>(sequence, token, head, column);
}

void run_append(const AppendArgs& args, Launcher& launcher) {
  const Problem& p = args.problem;
  const int64_t rows = int64_t{p.appended} * p.key_heads + (args.rotated_q ? int64_t{p.max_queries} * p.heads : 0);
  launcher.launch(append, launcher.blocks(p.batch * rows), p.head_size, args);
}

}  // namespace rocmbuild::attention

ENTRY_POINT(attention_append, rocmbuild::attention::AppendArgs, rocmbuild::attention::run_append)
