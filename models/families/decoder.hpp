// What the families of rotary decoders have in common in config.json. A family reads Llama's block,
// changes what sets it apart, and stacks it.
#pragma once

#include "models/decoders/decoder_stack.hpp"
#include "models/families/family.hpp"
#include "models/families/rotary_keys.hpp"
#include "runtime/function_ref.hpp"

namespace lockstep {

using layers::BlockOptions;
using layers::FeedForwardOptions;
using layers::NormOptions;
using layers::SelfAttentionOptions;

/// Gives the names, keys and defaults that `family` leaves out those of Llama.
Family decoder_family(Family family);

/// Without biases, and without rotations.
BlockOptions read_block(const ConfigFile& config, double dropout,
                        const char* activation_key = "hidden_act");
/// `attention_bias`, for all four layers of the attention.
void read_attention_bias(const ConfigFile& config, BlockOptions& block);

/// All blocks are `block`, with the config's rotations.
DecoderOptions read_decoder(const ConfigFile& config, BlockOptions block,
                            const RotaryConventions& conventions = {});
/// All blocks are `block` as it is.
DecoderOptions stack_blocks(const ConfigFile& config, const BlockOptions& block);

using LayerRule = FunctionRef<bool(int64_t layer)>;
/// For each layer, whether `layer_types` calls it `type` and not full_attention. Without that key,
/// `rule` says.
std::vector<bool> read_layer_types(const ConfigFile& config, const std::string& type,
                                   LayerRule rule);
/// Gives `sliding_window` to the layers that slide.
void read_windows(const ConfigFile& config, DecoderOptions& options, LayerRule slides);
/// Qwen's way to say the same.
void read_qwen_windows(const ConfigFile& config, DecoderOptions& options);
/// After the windows: one kind of rotations for the layers that have one, and one for the others.
void read_rotary_by_layer(const ConfigFile& config, DecoderOptions& options, double sliding_base);

std::shared_ptr<LanguageModel> make_decoder(const ConfigFile& config,
                                            const DecoderOptions& options);

}  // namespace lockstep
