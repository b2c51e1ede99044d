// Modules against PyTorch's (scripts/fixtures/modules.py), and against finite differences.
#include <cmath>

#include "lockstep/autograd/gradcheck.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "lockstep/nn/modules/convolution.hpp"
#include "lockstep/nn/modules/convolution_nd.hpp"
#include "lockstep/nn/modules/group_norm.hpp"
#include "lockstep/nn/modules/recurrent.hpp"
#include "lockstep/nn/modules/transformer.hpp"
#include "lockstep/nn/state_dict.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::modules_test {
namespace {

using In = const Tensor&;

/// The load is strict, so the names and shapes are PyTorch's too.
void check_module(const std::string& name, ModuleBase& module,
                  const std::function<Tensors(In)>& call) {
  INFO(name);
  const StateDict stored = read_safetensors(source_dir() / "tests/fixtures/modules.safetensors");
  const std::string prefix = name + "/weight/";
  const auto own_name = [&](const std::string& key) {
    return key.starts_with(prefix) ? key.substr(prefix.size()) : "";
  };
  load_state_dict(module, stored, {.rename = own_name});
  const Tensor x = stored.at(name + "/in").to(default_device()).requires_grad_();
  const auto joined_outputs = [&](const Tensors&) {
    Tensors parts = call(x);
    for (Tensor& part : parts) part = part.flatten();
    return cat(parts);
  };
  const Tensor output = joined_outputs({});
  output.backward(cos(arange(output.numel()) + 1));
  constexpr Tolerance kTolerance{1e-4, 2e-5};
  check_close(output, stored.at(name + "/out"), kTolerance);
  check_close(x.grad(), stored.at(name + "/in_grad"), kTolerance);
  for (const auto& [key, parameter] : module.named_parameters()) {
    INFO(key);
    check_close(parameter.grad(), stored.at(name + "/grad/" + key), kTolerance);
  }
  if (default_device() == Device::cpu) CHECK_NOTHROW(gradgradcheck(joined_outputs, {x}));
}

template <class Layer>
void check_layer(const std::string& name, Layer&& layer) {
  check_module(name, layer, [&](In x) { return Tensors{layer(x)}; });
}

Tensors all_of(const LSTMOutput& result) { return {result.output, result.hidden, result.cell}; }

TEST_CASE("convolutions and norms agree with PyTorch") {
  using enum PaddingMode;
  check_layer("conv1d",
              Conv1d(2, 4, 3, {.stride = 2, .padding = 2, .groups = 2, .padding_mode = circular}));
  check_layer("conv2d", Conv2d(1, 2, 2, {.padding = {1, 2}, .padding_mode = reflect}));
  check_layer("conv3d", Conv3d(1, 2, 2, {.padding = {1, 0, 2}, .padding_mode = replicate}));
  check_layer("transposed1d", ConvTranspose1d(2, 3, 3, {.stride = 2, .padding = 1}, 1));
  check_layer("transposed3d", ConvTranspose3d(2, 1, {2, 1, 2}, {.stride = 2}));
  check_layer("group_norm", GroupNorm(2, 4));
  check_layer("instance_norm", InstanceNorm2d(2, {.affine = true}));
}

TEST_CASE("recurrent layers agree with PyTorch") {
  LSTM lstm(2, 2, {.bias = false});
  check_module("lstm", lstm,
               [&](In x) { return all_of(lstm(x, x.slice(0, 0, 1), x.slice(0, 2))); });
  LSTM packed(1, 2, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  check_module("packed_lstm", packed, [&](In x) {
    const Tensor spoilt = masked_fill(x, arange(6).view({2, 3, 1}) == 2, NAN);
    return all_of(packed(spoilt, Tensor(), Tensor(), index_tensor({2, 3})));
  });
  GRU gru(2, 2, {.num_layers = 2, .bidirectional = true});
  check_module("gru", gru, [&](In x) {
    const auto [output, hidden] = gru(x, x);
    return Tensors{output, hidden};
  });
  LSTMCell lstm_cell(2, 3);
  check_module("lstm_cell", lstm_cell, [&](In x) {
    const auto first = lstm_cell(x);
    const auto [hidden, cell] = lstm_cell(x, first.first, first.second);
    return Tensors{hidden, cell};
  });
  GRUCell gru_cell(2, 3);
  check_module("gru_cell", gru_cell, [&](In x) { return Tensors{gru_cell(x, gru_cell(x))}; });
}

TEST_CASE("attention and transformer layers agree with PyTorch") {
  const AttentionMasks padded{.key_padding_mask = arange(6).view({2, 3}) == 2};
  MultiheadAttention attention(4, 2);
  check_module("attention", attention, [&](In x) { return Tensors{attention(x, padded)}; });
  MultiheadAttention cross(4, 2, {.kdim = 3, .vdim = 2});
  check_module("cross_attention", cross, [&](In x) {
    const Tensor query = x.slice(0, 0, 2), key = x.slice(2, 0, 3);
    const AttentionMasks masks{padded.key_padding_mask,
                               repeat(key.slice(0, 0, 2).transpose(0, 1), {2, 1, 1})};
    return Tensors{cross(query, key, x.slice(2, 0, 2), masks),
                   cross.attention_weights(query, key, masks)};
  });
  TransformerEncoder encoder(4, 2, 2,
                             {.dim_feedforward = 3,
                              .dropout = 0,
                              .activation = gelu,
                              .batch_first = true,
                              .norm_first = true},
                             std::make_shared<LayerNorm>(4));
  check_module("encoder", encoder, [&](In x) { return Tensors{encoder(x, padded)}; });
  TransformerDecoder decoder(
      4, 2, 1, {.dim_feedforward = 3, .dropout = 0, .activation = [](In x) { return tanh(x); }});
  const AttentionMasks causal{.key_padding_mask = padded.key_padding_mask, .is_causal = true};
  check_module("decoder", decoder,
               [&](In x) { return Tensors{decoder(x, flip(x, {2}), causal, padded)}; });
}

TEST_CASE("modules refuse bad options and inputs by name") {
  const Tensor x = ones({3, 2, 4});
  CHECK_THROWS_WITH(MultiheadAttention(4, 3), mentions("multiple of the 3 heads"));
  CHECK_THROWS_WITH(MultiheadAttention(4, 2)(x, AttentionMasks{ones({3, 2}) > 0}),
                    mentions("check batch_first"));
  CHECK_THROWS_WITH(MultiheadAttention(4, 2)(x, AttentionMasks{ones({2, 3}, DType::int64)}),
                    mentions("attention_mask == 0"));
  CHECK_THROWS_WITH(LSTM(3, 2)(x), mentions("give [time, batch, 3]"));
  CHECK_THROWS_WITH(GRU(4, 2)(x, x), mentions("needs [1, 2, 2]"));
  CHECK_THROWS_WITH(GRU(4, 2)(x, Tensor(), index_tensor({4, 1})), mentions("lengths: the index 4"));
  CHECK_THROWS_WITH(GroupNorm(3, 4), mentions("must divide"));
  CHECK_THROWS_WITH(ConvTranspose2d(1, 1, 1, {.padding_mode = PaddingMode::reflect}),
                    mentions("padding_mode"));
}

}  // namespace
}  // namespace lockstep::testing::modules_test
