#include "models/decoders/decoder_stack.hpp"

#include <algorithm>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "models/layers/construction.hpp"
#include "models/layers/ragged_batch.hpp"
#include "nn/module_access.hpp"

namespace lockstep {
namespace {

template <class Child, class... Arguments>
Child* add_to(ModuleBase& owner, const std::string& name, const Arguments&... arguments) {
  const auto child = std::make_shared<Child>(arguments...);
  ModuleAccess::add_child(owner, name, child);
  return child.get();
}

Embedding* add_token_table(ModuleBase& owner, const std::string& name,
                           const DecoderOptions& options) {
  auto* table = add_to<Embedding>(owner, name, options.vocab, options.width);
  initialize(table->weight, Init::normal(0, kWeightDeviation));
  return table;
}

}  // namespace

DecoderStack::DecoderStack(ModuleBase& owner, const DecoderOptions& options)
    : padding_token_(options.padding_token),
      embedding_scale_(options.embedding_scale),
      embedding_(add_token_table(owner, options.embedding_name, options)),
      blocks_(add_to<ModuleList<layers::Block>>(owner, "layers")),
      final_norm_(add_to<layers::Norm>(owner, options.norm_name, options.width,
                                       options.blocks.back().norm)),
      head_(options.tie_embeddings ? embedding_
                                   : add_token_table(owner, options.head_name, options)) {
  for (const layers::BlockOptions& block : options.blocks) {
    blocks_->emplace_back(options.width, block, blocks_->size());
    const layers::RotaryOptions& rotary = block.attention.rotary;
    const auto known = std::ranges::find(rotations_, rotary, &layers::Rotations::options);
    rotations_of_block_.push_back(known - rotations_.begin());
    if (known == rotations_.end()) rotations_.emplace_back(rotary);
  }
}

Tensor DecoderStack::features(const Tensor& tokens, const Positions& positions,
                              std::vector<layers::Routing>* routings) const {
  const int64_t held = positions.cache != nullptr ? positions.cache->length() : 0;
  const int64_t end =
      positions.batch != nullptr ? positions.batch->longest() : held + tokens.size(1);
  std::vector<Tensor> frequencies;
  frequencies.reserve(rotations_.size());
  for (const layers::Rotations& each : rotations_)
    frequencies.push_back(each.frequencies(positions, end));
  Tensor x = (*embedding_)(tokens);
  if (padding_token_) x = where(tokens.unsqueeze(2) == *padding_token_, x.detach(), x);
  // Gemma was trained with its scale rounded to the type of its weights.
  if (embedding_scale_ != 1) x = x * full({}, embedding_scale_, x.dtype(), x.device());
  for (int64_t layer = 0; layer < blocks_->size(); ++layer) {
    layers::Routing routing;
    std::tie(x, routing) = (*blocks_)[layer](x, positions, frequencies[rotations_of_block_[layer]]);
    if (routings != nullptr && routing.choices.defined()) routings->push_back(routing);
  }
  return (*final_norm_)(x);
}

bool DecoderStack::turns_alike(int64_t length, int64_t other) const {
  return std::ranges::all_of(rotations_,
                             [&](const auto& each) { return each.turns_alike(length, other); });
}

bool DecoderStack::keeps_cache(int64_t held, int64_t total) const {
  return std::ranges::all_of(rotations_,
                             [&](const auto& each) { return each.keeps_keys(held, total); });
}

}  // namespace lockstep
