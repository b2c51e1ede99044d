// A double of cuDNN's fused attention. It stands in for kernels/attention/cuda/attention_graph.cpp
// as well, so that file is compiled but never run without a GPU.
#include "kernels/attention/cuda/attention_graph.hpp"

#include <cmath>

#include "tests/cuda/emulation/cudnn.hpp"
#include "tests/cuda/emulation/numbers.hpp"

namespace lockstep::cuda {
namespace {

using namespace emulation;

constexpr int64_t kWorkspaceBytes = 500;

struct Operand {
  Numbers numbers;
  Shape shape;
  Shape strides;

  int64_t at(int64_t batch, int64_t head, int64_t row, int64_t column) const {
    return batch * strides[0] + head * strides[1] + row * strides[2] + column;
  }
};

// One head of keys and values, with all the queries that read it.
class Group {
 public:
  Group(const std::vector<Operand>& all, int64_t batch, int64_t kv_head, double scale)
      : all_(all), batch_(batch), kv_head_(kv_head), width_(all[kQuery].shape[3]), scale_(scale) {}

  void run(bool causal) {
    const int64_t keys = all_[kKey].shape[2];
    const int64_t heads = all_[kQuery].shape[1] / all_[kKey].shape[1];
    const bool is_forward = all_.size() == kGradOutput;
    grad_keys_ = grad_values_ = std::vector<double>(keys * width_);
    for (head_ = kv_head_ * heads; head_ < (kv_head_ + 1) * heads; ++head_) {
      for (int64_t query = 0; query < all_[kQuery].shape[2]; ++query) {
        const int64_t seen = causal ? std::min(query + 1, keys) : keys;
        // A fault of cuDNN's on Hopper: scores of 0 for the keys that fill up its last tile.
        const bool sees_past_keys = keys % 128 == 64 && (!causal || query >= keys);
        is_forward ? forward(query, seen) : backward(query, seen, sees_past_keys);
      }
    }
    for (int64_t i = 0; !is_forward && i < keys * width_; ++i) {
      set(kGradKey, i / width_, i % width_, grad_keys_[i]);
      set(kGradValue, i / width_, i % width_, grad_values_[i]);
    }
  }

 private:
  int64_t at(GraphOperand which, int64_t row, int64_t column) const {
    const bool by_key = which == kKey || which == kValue || which >= kGradKey;
    return all_[which].at(batch_, by_key ? kv_head_ : head_, row, column);
  }
  double get(GraphOperand which, int64_t row, int64_t column) const {
    return all_[which].numbers[at(which, row, column)];
  }
  void set(GraphOperand which, int64_t row, int64_t column, double value) const {
    all_[which].numbers.set(at(which, row, column), value);
  }
  double dot(GraphOperand a, int64_t a_row, GraphOperand b, int64_t b_row) const {
    double sum = 0;
    for (int64_t d = 0; d < width_; ++d) sum += get(a, a_row, d) * get(b, b_row, d);
    return sum;
  }

  void forward(int64_t query, int64_t seen) const {
    std::vector<double> sums(width_);
    double largest = -INFINITY;
    double total = 0;
    for (int64_t key = 0; key < seen; ++key) {
      largest = std::max(largest, scale_ * dot(kQuery, query, kKey, key));
    }
    for (int64_t key = 0; key < seen; ++key) {
      const double weight = std::exp(scale_ * dot(kQuery, query, kKey, key) - largest);
      total += weight;
      for (int64_t d = 0; d < width_; ++d) sums[d] += weight * get(kValue, key, d);
    }
    for (int64_t d = 0; d < width_; ++d) set(kOutput, query, d, sums[d] / total);
    set(kLogSumExp, query, 0, largest + std::log(total));
  }

  void backward(int64_t query, int64_t seen, bool sees_past_keys) {
    std::vector<double> sums(width_);
    const double delta = dot(kOutput, query, kGradOutput, query);
    for (int64_t key = 0; key < seen; ++key) {
      const double weight =
          std::exp(scale_ * dot(kQuery, query, kKey, key) - get(kLogSumExp, query, 0));
      const double grad = weight * (dot(kGradOutput, query, kValue, key) - delta) * scale_;
      for (int64_t d = 0; d < width_; ++d) {
        sums[d] += grad * get(kKey, key, d);
        grad_keys_[key * width_ + d] += grad * get(kQuery, query, d);
        grad_values_[key * width_ + d] += weight * get(kGradOutput, query, d);
      }
    }
    if (sees_past_keys && std::isinf(std::exp(-static_cast<float>(get(kLogSumExp, query, 0))))) {
      std::ranges::fill(sums, NAN);
    }
    for (int64_t d = 0; d < width_; ++d) set(kGradQuery, query, d, sums[d]);
  }

  const std::vector<Operand>& all_;
  int64_t batch_;
  int64_t kv_head_;
  int64_t head_ = 0;
  int64_t width_;
  double scale_;
  std::vector<double> grad_keys_;
  std::vector<double> grad_values_;
};

}  // namespace

// So few that the tests' batches are cut, along both axes.
int64_t most_backward_scores() { return 6000; }

AttentionGraph build_attention_graph(cudnnHandle_t, const std::vector<View>& operands, float scale,
                                     bool causal) {
  constexpr int64_t kWidestOnAmpere = 128;
  if (libraries_refuse() || operands[kQuery].shape[3] > kWidestOnAmpere) {
    return {.refusal = "the double refuses"};
  }
  std::vector<Operand> built;
  for (const View& view : operands) {
    const bool is_stats = built.size() == kLogSumExp;
    require(view.dim() == 4 && view.strides[3] == 1 && (view.dtype == DType::float32) == is_stats &&
                (is_stats || (view.shape[3] % 8 == 0 && view.strides[2] % 8 == 0)),
            "attention's operand {} is {} {}", built.size(), view.dtype, view.shape);
    require(!is_stats || view.strides[0] == view.shape[1] * view.shape[2],
            "attention's statistics are not packed");
    built.push_back({{nullptr, view.dtype}, view.shape, view.strides});
  }
  const auto run = [=](cudnnHandle_t handle, const std::vector<View>& views, void* workspace) {
    std::vector<Operand> all = built;
    for (size_t i = 0; i < all.size(); ++i) {
      const Shape& shape = all[i].shape;
      all[i].numbers.address = views[i].address;
      all[i].numbers.require_on_device(
          all[i].at(shape[0] - 1, shape[1] - 1, shape[2] - 1, shape[3]), 16,
          "an operand of attention");
    }
    scribble(workspace, kWorkspaceBytes, handle->stream);
    queue(handle->stream, [=] {
      const Shape& shape = all[kKey].shape;
      for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
        Group(all, i / shape[1], i % shape[1], scale).run(causal);
      }
    });
  };
  return {run, kWorkspaceBytes};
}

}  // namespace lockstep::cuda
