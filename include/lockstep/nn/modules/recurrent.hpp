// Recurrent layers, with PyTorch's gates and parameter names. All parameters start uniform within
// ±1/√hidden_size.
#pragma once

#include "lockstep/nn/module.hpp"

namespace lockstep {

struct RecurrentOptions {
  int64_t num_layers = 1;
  bool bias = true;
  /// The input and the output are [batch, time, features] and not [time, batch, features].
  bool batch_first = false;
  /// On the output of each layer but the last.
  double dropout = 0;
  bool bidirectional = false;
};

namespace detail {

/// Of one layer in one direction. The biases may be undefined.
struct GateWeights {
  Tensor weight_ih;  // [gates × hidden_size, input_size]
  Tensor weight_hh;  // [gates × hidden_size, hidden_size]
  Tensor bias_ih;
  Tensor bias_hh;
};

}  // namespace detail

/// `hidden` and `cell` are [layers × directions, batch, hidden_size], after the last step.
struct LSTMOutput {
  Tensor output;
  Tensor hidden;
  Tensor cell;
};

class LSTM : public Module<LSTM> {
 public:
  LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {});

  /// The first states are zeros unless given. The input and the states may lack the batch axis.
  /// `lengths`, integers [batch], does what a packed sequence does in PyTorch: a sample's later
  /// steps give zeros and leave its states alone.
  LSTMOutput forward(const Tensor& x, const Tensor& hidden = {}, const Tensor& cell = {},
                     const Tensor& lengths = {});

 private:
  RecurrentOptions options_;
  std::vector<detail::GateWeights> weights_;
};

struct GRUOutput {
  Tensor output;
  Tensor hidden;
};

class GRU : public Module<GRU> {
 public:
  GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {});

  /// As for LSTM.
  GRUOutput forward(const Tensor& x, const Tensor& hidden = {}, const Tensor& lengths = {});

 private:
  RecurrentOptions options_;
  std::vector<detail::GateWeights> weights_;
};

/// One step: `x` is [batch, input_size], and the states are [batch, hidden_size].
class LSTMCell : public Module<LSTMCell> {
 public:
  LSTMCell(int64_t input_size, int64_t hidden_size, bool bias = true);

  /// The next hidden state and cell.
  std::pair<Tensor, Tensor> forward(const Tensor& x, const Tensor& hidden = {},
                                    const Tensor& cell = {});

 private:
  detail::GateWeights weights_;
};

class GRUCell : public Module<GRUCell> {
 public:
  GRUCell(int64_t input_size, int64_t hidden_size, bool bias = true);

  Tensor forward(const Tensor& x, const Tensor& hidden = {});

 private:
  detail::GateWeights weights_;
};

}  // namespace lockstep
