#include "lockstep/nn/modules/recurrent.hpp"

#include <cmath>

#include "autograd/ops/dense_view.hpp"
#include "autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/activation.hpp"
#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/dropout.hpp"
#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/autograd/ops/math.hpp"
#include "lockstep/autograd/ops/shape.hpp"
#include "nn/option_checks.hpp"

namespace lockstep {
namespace {

using detail::GateWeights;

/// The hidden state, and an LSTM's cell.
using States = std::vector<Tensor>;

States lstm_step(const GateWeights& w, const Tensor& from_input, const States& states) {
  const std::vector<Tensor> gates =
      chunk(linear(states[0], w.weight_hh, w.bias_hh, {.residual = from_input}), 4, 1);
  const Tensor kept = sigmoid(gates[1]) * states[1];
  const Tensor input_gate = sigmoid(gates[0]);
  const Tensor cell = kept + input_gate * tanh(gates[2]);
  const Tensor output_gate = sigmoid(gates[3]);
  return {output_gate * tanh(cell), cell};
}

States gru_step(const GateWeights& w, const Tensor& from_input, const States& states) {
  const int64_t size = states[0].size(1);
  const std::vector<Tensor> inputs = split(from_input, 2 * size, 1);
  const std::vector<Tensor> own = split(linear(states[0], w.weight_hh, w.bias_hh), 2 * size, 1);
  const std::vector<Tensor> gates = chunk(sigmoid(inputs[0] + own[0]), 2, 1);  // reset and update
  const Tensor candidate = tanh(inputs[1] + gates[0] * own[1]);
  return {candidate + gates[1] * (states[0] - candidate)};
}

struct CellKind {
  const char* name;
  int64_t gates;
  States (*step)(const GateWeights&, const Tensor& from_input, const States&);
};

constexpr CellKind kLstm{"LSTM", 4, lstm_step};
constexpr CellKind kGru{"GRU", 3, gru_step};

using AddParameter = std::function<Tensor(const std::string&, const Shape&, const Init&)>;

GateWeights make_gate_weights(const CellKind& kind, int64_t inputs, int64_t hidden, bool bias,
                              const std::string& suffix, const AddParameter& add) {
  check_sizes(kind.name, {{"input_size", inputs}, {"hidden_size", hidden}});
  const double bound = 1 / std::sqrt(static_cast<double>(hidden));
  const Init init = Init::uniform(-bound, bound);
  const int64_t rows = kind.gates * hidden;
  return {add("weight_ih" + suffix, {rows, inputs}, init),
          add("weight_hh" + suffix, {rows, hidden}, init),
          bias ? add("bias_ih" + suffix, {rows}, init) : Tensor(),
          bias ? add("bias_hh" + suffix, {rows}, init) : Tensor()};
}

std::vector<GateWeights> make_layers(const CellKind& kind, int64_t inputs, int64_t hidden,
                                     const RecurrentOptions& options, const AddParameter& add) {
  check_sizes(kind.name, {{"num_layers", options.num_layers}});
  check_dropout(kind.name, options.dropout);
  std::vector<GateWeights> all;
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    const std::string suffix = "_l" + std::to_string(layer);
    all.push_back(make_gate_weights(kind, inputs, hidden, options.bias, suffix, add));
    if (options.bidirectional)
      all.push_back(
          make_gate_weights(kind, inputs, hidden, options.bias, suffix + "_reverse", add));
    inputs = options.bidirectional ? 2 * hidden : hidden;
  }
  return all;
}

/// The given states in the weights' type, with zeros for those left out.
States first_states(const CellKind& kind, States states, const Shape& shape, const Tensor& weight,
                    Device device) {
  for (Tensor& state : states) {
    if (state.defined() && state.shape() != shape) {
      fail_op(Op(kind.name, {}), "a first state has shape {}, but this input needs {}",
              state.shape(), shape);
    }
    state = state.defined() ? state.to(weight.dtype()) : zeros(shape, weight.dtype(), device);
  }
  return states;
}

States one_step(const CellKind& kind, const GateWeights& w, const Tensor& x, const States& given) {
  if (x.dim() != 2)
    fail_op(Op(kind.name, {}), "the cell's input has shape {}; give [batch, features]", x.shape());
  const States states =
      first_states(kind, given, {x.size(0), w.weight_hh.size(1)}, w.weight_hh, x.device());
  return kind.step(w, linear(x, w.weight_ih, w.bias_ih), states);
}

/// Runs one layer in one direction over [time, batch, features], and moves `states` on.
Tensor sweep(const CellKind& kind, const GateWeights& w, const Tensor& x, const Tensor& is_live,
             bool backwards, States& states) {
  const Tensor from_inputs = linear(x, w.weight_ih, w.bias_ih);  // of all steps at once
  std::vector<Tensor> outputs(x.size(0));
  for (int64_t taken = 0; taken < x.size(0); ++taken) {
    const int64_t time = backwards ? x.size(0) - 1 - taken : taken;
    const States next = kind.step(w, from_inputs[time], states);
    for (size_t i = 0; i < next.size(); ++i) {
      states[i] = is_live.defined() ? where(is_live[time], next[i], states[i]) : next[i];
    }
    outputs[time] = next[0];
  }
  return is_live.defined() ? where(is_live, stack(outputs), 0) : stack(outputs);
}

/// bool [time, batch, 1]
Tensor live_steps(const CellKind& kind, const Tensor& lengths, const Tensor& x) {
  const Op op(kind.name, {lengths.detach()});
  if (lengths.shape() != Shape{x.size(1)} || !is_integer(lengths.dtype())) {
    fail_op(op, "lengths is {} {}; give integers [{}]", lengths.dtype(), lengths.shape(),
            x.size(1));
  }
  // Looking them up refuses lengths that are negative or past the end, without waiting for a GPU.
  const Tensor places = arange(x.size(0) + 1, DType::int64, op.device());
  const Tensor ends = gather_for("lengths", places, 0, lengths);
  return (places.slice(0, 0, -1).unsqueeze(1) < ends).unsqueeze(2);
}

/// The output, and then the last states.
std::vector<Tensor> run_layers(const CellKind& kind, const std::vector<GateWeights>& weights,
                               const RecurrentOptions& options, bool training, const Tensor& input,
                               const States& given, const Tensor& lengths) {
  const bool is_batched = input.dim() == 3;
  const bool is_transposed = is_batched && options.batch_first;
  const int64_t features = weights[0].weight_ih.size(1);
  if ((!is_batched && input.dim() != 2) || input.size(-1) != features ||
      input.size(is_transposed ? 1 : 0) == 0) {
    fail_op(Op(kind.name, {}), "the input has shape {}; give [{}, {}] with at least one step",
            input.shape(), options.batch_first ? "batch, time" : "time, batch", features);
  }
  Tensor x = is_transposed ? input.transpose(0, 1) : is_batched ? input : input.unsqueeze(1);
  Shape shape{std::ssize(weights), x.size(1), weights[0].weight_hh.size(1)};
  if (!is_batched) shape.erase(1);
  const States first = first_states(kind, given, shape, weights[0].weight_hh, x.device());
  const Tensor is_live = lengths.defined() ? live_steps(kind, lengths, x) : Tensor();
  if (is_live.defined()) x = where(is_live, x, 0);  // padding may hold anything, even NaN

  const int64_t directions = options.bidirectional ? 2 : 1;
  std::vector<States> last(first.size());
  for (int64_t layer = 0; layer < options.num_layers; ++layer) {
    if (layer > 0) x = dropout(x, options.dropout, training);
    std::vector<Tensor> outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t place = layer * directions + direction;
      States states;
      for (const Tensor& all : first) states.push_back(all[place].reshape({x.size(1), shape[-1]}));
      outputs.push_back(sweep(kind, weights[place], x, is_live, direction == 1, states));
      for (size_t i = 0; i < states.size(); ++i) last[i].push_back(states[i]);
    }
    x = directions == 1 ? outputs[0] : cat(outputs, 2);
  }
  std::vector<Tensor> results{is_transposed ? x.transpose(0, 1) : is_batched ? x : x.squeeze(1)};
  for (const States& each : last) results.push_back(stack(each).view(shape));
  return results;
}

}  // namespace

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : options_(options),
      weights_(make_layers(kLstm, input_size, hidden_size, options,
                           [this](const auto&... each) { return register_parameter(each...); })) {}

LSTMOutput LSTM::forward(const Tensor& x, const Tensor& hidden, const Tensor& cell,
                         const Tensor& lengths) {
  const auto results =
      run_layers(kLstm, weights_, options_, is_training(), x, {hidden, cell}, lengths);
  return {results[0], results[1], results[2]};
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : options_(options),
      weights_(make_layers(kGru, input_size, hidden_size, options,
                           [this](const auto&... each) { return register_parameter(each...); })) {}

GRUOutput GRU::forward(const Tensor& x, const Tensor& hidden, const Tensor& lengths) {
  const auto results = run_layers(kGru, weights_, options_, is_training(), x, {hidden}, lengths);
  return {results[0], results[1]};
}

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, bool bias)
    : weights_(
          make_gate_weights(kLstm, input_size, hidden_size, bias, "",
                            [this](const auto&... each) { return register_parameter(each...); })) {}

std::pair<Tensor, Tensor> LSTMCell::forward(const Tensor& x, const Tensor& hidden,
                                            const Tensor& cell) {
  const States next = one_step(kLstm, weights_, x, {hidden, cell});
  return {next[0], next[1]};
}

GRUCell::GRUCell(int64_t input_size, int64_t hidden_size, bool bias)
    : weights_(
          make_gate_weights(kGru, input_size, hidden_size, bias, "",
                            [this](const auto&... each) { return register_parameter(each...); })) {}

Tensor GRUCell::forward(const Tensor& x, const Tensor& hidden) {
  return one_step(kGru, weights_, x, {hidden})[0];
}

}  // namespace lockstep
