#pragma once

#include <vector>

#include "kernels/launch.hpp"

namespace lockstep::kernels {

/// The CPU's attention sums over so many keys at a time, counted from the first.
inline constexpr int64_t kAttentionKeyTile = 64;

/// One more token for each of several texts: its key and value join the text's cache, and its query
/// attends to that. On the CPU the bits are those of Attention on the whole text. All views
/// have one floating-point type, and a last stride of 1.
struct CachedAttention {
  static constexpr const char* kName = "cached_attention";
  struct Text {
    int64_t token;      // its place along the third axis of the four views below
    View cache;         // contiguous [2, kv_heads, capacity, width]: the keys, then the values
    int64_t length;     // of the cache so far
    int64_t first_key;  // that the query sees
  };

  View query;   // [1, heads, tokens, width]
  View key;     // [1, kv_heads, tokens, width]
  View value;   // as `key`
  View output;  // as `query`; tokens of no text are left as they are
  std::vector<Text> texts;
  float scale = 1;
  float softcap = 0;  // as in AttentionProblem
};

}  // namespace lockstep::kernels
