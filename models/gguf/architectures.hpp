// llama.cpp's architectures. Each computes one fixed thing, and has a few keys and optional
// tensors.
#pragma once

#include "models/decoders/decoder_stack.hpp"

namespace lockstep::gguf {

struct Architecture {
  /// What sets it apart from a plain decoder with SwiGLU and rotations of whole heads.
  enum Trait : uint32_t {
    kPairsNeighbours = 1U << 0,  // rotations turn features 2j and 2j + 1 together
    kInputBiases = 1U << 1,      // of attention
    kAllBiases = 1U << 2,
    kAnyHeadWidth = 1U << 3,
    kNeedsHead = 1U << 4,  // a tied one is then written twice
    kHasNoHead = 1U << 5,
    kGelu = 1U << 6,
    kClips = 1U << 7,
    kMultipliers = 1U << 8,
    kLlama3Rotations = 1U << 9,
    kLongRotations = 1U << 10,
    kFusedFeedForward = 1U << 11,
    kNormalizesShares = 1U << 12,  // of experts
    kSlidingBase = 1U << 13,       // layers with a window have rotations of their own
    kScalesSliding = 1U << 14,     // they are slowed as the others are
    kNoGroups = 1U << 15,          // of queries
  };

  const char* family;
  const char* name;
  uint32_t traits = 0;
  /// Above 0, it has windows, and each so-manieth layer lacks one.
  int64_t window_period = 0;
  /// Above 0, each so-manieth layer has no rotations.
  int64_t plain_period = 0;
  /// At this depth it takes the model for Gemma's 27B, and scales scores by width / heads.
  int64_t layers_of_27b = 0;

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

/// Throws InputError, naming the family and the option, unless llama.cpp computes this decoder.
const Architecture& architecture_for(const std::string& family, const DecoderOptions& options);

/// Whether the layers that have a window are those that have one in the architecture.
bool keeps_windows(const Architecture& architecture, const DecoderOptions& options);
/// The widest rotations: those of the layers without a window, if there are both kinds.
const layers::RotaryOptions& main_rotary(const DecoderOptions& options);
/// Each so-manieth layer attends, where the others use the delta rule.
int64_t attention_period(const DecoderOptions& options);

}  // namespace lockstep::gguf
