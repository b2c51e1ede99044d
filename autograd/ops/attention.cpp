#include "lockstep/autograd/ops/attention.hpp"

#include <cmath>
#include "autograd/ops/composite_attention.hpp"
#include "autograd/ops/dense_view.hpp"
#include "kernels/attention/attention.hpp"
#include "lockstep/autograd/ops/compare.hpp"
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "runtime/context.hpp"
#include "runtime/scoped_value.hpp"

namespace lockstep {
namespace {

constexpr const char* kName = "attention";

/// Whether `shape` broadcasts to `target` without enlarging it.
bool fits(const Shape& shape, const Shape& target) {
  if (shape.size() > target.size()) return false;
  for (int axis = -1; axis >= -shape.size(); --axis) {
    if (shape[axis] != 1 && shape[axis] != target[axis]) return false;
  }
  return true;
}

Shape without_last(const Shape& shape, int axes) { return {shape.begin(), shape.end() - axes}; }

void check_operands(const Op& op, const Qkv& operands, bool enable_gqa) {
  const Shape& query = operands[0].shape();
  const Shape& key = operands[1].shape();
  const Shape& value = operands[2].shape();
  const int dims = query.size();
  if (dims < 2 || key.size() != dims || value.size() != dims || key[-1] != query[-1] ||
      without_last(key, 1) != without_last(value, 1) ||
      (dims > 3 && !fits(without_last(key, 3), without_last(query, 3)))) {
    fail_op(op,
            "query {}, key {} and value {} must be [..., heads, queries, width], "
            "[..., heads, keys, width] and [..., heads, keys, value width]",
            query, key, value);
  }
  if (dims > 2 && key[-3] != query[-3] && key[-3] != 1 &&
      (!enable_gqa || key[-3] == 0 || query[-3] % key[-3] != 0)) {
    fail_op(
        op,
        "the query has {} heads and the key {}; make them equal, or set enable_gqa and make the "
        "first a multiple of the second",
        query[-3], key[-3]);
  }
  if (key[-2] > INT32_MAX / 2) fail_op(op, "{} keys are too many; use fewer than 2^30", key[-2]);
  for (const Tensor& operand : operands) {
    if (is_floating(operand.dtype())) continue;
    fail_op(op, "an operand is {}; convert it to a floating-point type", operand.dtype());
  }
}

void check_options(const Op& op, const Shape& query, int64_t keys,
                   const AttentionOptions& options) {
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail_op(op, "dropout_p is {}; use a probability, from 0 to 1", options.dropout_p);
  }
  if (options.query_offset < 0) {
    fail_op(op, "query_offset is {}; use 0 or more", options.query_offset);
  }
  if (options.window < 0 || !(options.softcap >= 0 && options.softcap < INFINITY)) {
    fail_op(op, "window is {} and softcap {}; use 0 for none, or more", options.window,
            options.softcap);
  }
  const Tensor& starts = options.document_starts;
  if (!options.is_causal &&
      (options.query_offset != 0 || options.window != 0 || starts.defined())) {
    fail_op(op,
            "query_offset, window and document_starts describe a causal mask; set is_causal too");
  }
  if (starts.defined() && (query.size() != 4 || !is_integer(starts.dtype()) ||
                           starts.shape() != Shape{query[0], query[2]})) {
    fail_op(op,
            "document_starts is {} {} and the query {}; they must be integers [batch, queries] and "
            "[batch, heads, queries, width]",
            starts.dtype(), starts.shape(), query);
  }
  Shape scores = query;
  scores[-1] = keys;
  const Tensor& mask = options.attn_mask;
  if (mask.defined() && (is_integer(mask.dtype()) || !fits(mask.shape(), scores))) {
    fail_op(op, "attn_mask is {} {}; it must be bool or floating-point, and broadcast to {}",
            mask.dtype(), mask.shape(), scores);
  }
}

void check(const Qkv& operands, const AttentionOptions& options) {
  const Op op(kName,
              {operands[0], operands[1], operands[2], options.attn_mask, options.document_starts});
  check_operands(op, operands, options.enable_gqa);
  check_options(op, operands[0].shape(), operands[1].size(-2), options);
}

/// Whether the mask hides the same keys from all of a sample's heads and queries.
bool is_padding_mask(const Tensor& query, const AttentionOptions& options) {
  const Tensor& mask = options.attn_mask;
  return mask.dtype() == DType::boolean && !options.is_causal && query.dim() == 4 &&
         fits(mask.shape(), {query.size(0), 1, 1, mask.dim() > 0 ? mask.size(-1) : 1});
}

bool can_tile(const Qkv& operands, const AttentionOptions& options) {
  return (!options.attn_mask.defined() || is_padding_mask(operands[0], options)) &&
         (options.window == 0 ||
          options.query_offset + operands[0].size(-2) <= operands[1].size(-2)) &&
         operands[0].numel() > 0 && operands[1].numel() > 0 &&
         operands[1].shape() == operands[2].shape();
}

/// [batch, time, heads × width] as [batch, heads, time, width].
Tensor as_heads(const Tensor& x, int64_t heads) {
  return x.reshape({x.size(0), x.size(1), heads, x.size(2) / heads}).transpose(1, 2);
}

Qkv split_packed(const Tensor& qkv, int64_t heads) {
  const Tensor all = as_heads(qkv, 3 * heads);
  return {all.narrow(1, 0, heads), all.narrow(1, heads, heads), all.narrow(1, 2 * heads, heads)};
}

/// The first key that each query sees, or undefined where all see the first. To the kernels, a
/// window is a document that starts anew for each query, so they skip the keys outside it.
Tensor first_keys(const Tensor& document_starts, const Shape& query,
                  const AttentionOptions& options, Device device) {
  Tensor first = document_starts;
  const int64_t of_first_query = options.query_offset + 1 - options.window;
  if (options.window > 0 && of_first_query + query[2] > 1) {
    const Tensor edges = arange(of_first_query, of_first_query + query[2], 1, DType::int64, device);
    first =
        maximum(edges, first.defined() ? Operand(first) : Operand(0)).expand({query[0], query[2]});
  }
  return first.defined() ? first.to(DType::int32).contiguous() : Tensor();
}

/// One call of the tiled kernels, on three inputs or on one that packs them.
class TiledAttention {
 public:
  TiledAttention(const AttentionOptions& options, int64_t packed_heads)
      : options_(options), packed_heads_(packed_heads), random_(Context::current().random) {
    options_.attn_mask = options_.document_starts = {};  // a rule holds no tensors
  }

  /// A packed tensor is the first of `inputs`, and the others are undefined.
  Tensor forward(const Qkv& inputs, const Tensor& document_starts) {
    Op op(kName, inputs);
    for (const Tensor& input : inputs) op.save(input);
    const Qkv operands = unpack(inputs);
    const Shape& shape = operands[0].shape();
    const Tensor starts = first_keys(document_starts, shape, options_, op.device());
    op.save(starts);

    if (options_.dropout_p > 0) draw_ = Context::current().random.next_draw(shape);
    const DType dtype = operands[0].dtype();
    Tensor output = is_packed()
                        ? empty({shape[0], shape[2], shape[1] * shape[3]}, dtype, op.device())
                        : empty_heads(shape, dtype, op.device());
    const Tensor log_sum_exp = empty(without_last(shape, 1), DType::float32, op.device());
    kernels::launch(op.device(),
                    kernels::Attention{problem(operands, starts), acquire(by_head(output)),
                                       acquire(log_sum_exp)});
    op.save(output);
    op.save(log_sum_exp);
    return op.finish(std::move(output), *this);
  }

  /// The backward rule.
  void operator()(Backward& b) const {
    Qkv grads = b.create_graph() ? recorded_backward(b) : fused_backward(b);
    for (int i = 0; i < 3; ++i) b.set_grad(i, std::move(grads[i]));
  }

 private:
  enum Slot : int { kStarts = 3, kOutput, kLogSumExp };

  bool is_packed() const { return packed_heads_ > 0; }
  Qkv unpack(const Qkv& inputs) const {
    return is_packed() ? split_packed(inputs[0], packed_heads_) : inputs;
  }
  Tensor by_head(const Tensor& x) const { return is_packed() ? as_heads(x, packed_heads_) : x; }
  Qkv saved_operands(Backward& b) const { return unpack({b.saved(0), b.saved(1), b.saved(2)}); }

  kernels::AttentionProblem problem(const Qkv& operands, const Tensor& starts) const {
    return {.query = acquire(with_dense_rows(operands[0])),
            .key = acquire(with_dense_rows(operands[1])),
            .value = acquire(with_dense_rows(operands[2])),
            .scale = static_cast<float>(attention_scale(options_, operands[0].size(3))),
            .causal = options_.is_causal,
            .query_offset = options_.query_offset,
            .document_starts = acquire(starts),
            .dropout = static_cast<float>(options_.dropout_p),
            .draw = draw_,
            .softcap = static_cast<float>(options_.softcap)};
  }

  Qkv fused_backward(Backward& b) const {
    const Tensor output = b.saved(kOutput);
    // cuDNN writes the operands' type, while the CPU sums in the result.
    const DType dtype = output.device() == Device::cuda ? output.dtype() : DType::float32;
    Qkv grads;
    if (is_packed()) grads[0] = empty(b.input_shape(0), dtype, output.device());
    for (int i = 0; i < 3 && !is_packed(); ++i) {
      grads[i] = empty_heads(b.input_shape(i), dtype, output.device());
    }
    const Qkv parts = unpack(grads);
    kernels::launch(
        output.device(),
        kernels::AttentionGrad{problem(saved_operands(b), b.saved(kStarts)),
                               acquire(by_head(output)), acquire(b.saved(kLogSumExp)),
                               acquire(with_dense_rows(by_head(b.grad().to(output.dtype())))),
                               acquire(parts[0]), acquire(parts[1]), acquire(parts[2])});
    return grads;
  }

  Qkv recorded_backward(Backward& b) const {
    AttentionOptions options = options_;
    options.document_starts = b.saved(kStarts);
    const ScopedValue replay(Context::current().random, random_);
    Qkv grads = composite_attention_grad(saved_operands(b), by_head(b.grad()), options);
    if (!is_packed()) return grads;
    const Tensor packed = zeros(b.input_shape(0), DType::float32, grads[0].device());
    for (int i = 0; i < 3; ++i) unpack({packed})[i].copy_(grads[i]);
    return {packed};
  }

  AttentionOptions options_;
  int64_t packed_heads_;  // 0 where the inputs are separate
  RandomState random_;    // from before the draw
  RandomDraw draw_;
};

/// The order of the keys does not matter, so the hidden ones are moved to the front. To the
/// kernels, the others are then one document, and tiles of padding are skipped.
Tensor attend_past_padding(Qkv operands, const AttentionOptions& options) {
  const Shape shape = operands[0].shape();
  const int64_t batch = shape[0];
  const int64_t keys = operands[1].size(2);
  const Tensor seen = options.attn_mask.expand({batch, 1, 1, keys}).reshape({batch, keys});
  const Tensor order = argsort(seen, 1).view({batch, keys, 1});
  for (const int i : {1, 2}) {
    const Tensor rows = operands[i].transpose(1, 2).flatten(2);
    operands[i] = as_heads(gather(rows, 1, order.expand(rows.shape())), operands[i].size(1));
  }
  const Tensor hidden = logical_not(seen).sum(1, true);
  const Tensor starts = minimum(hidden, keys - 1).expand({batch, shape[2]});
  const Tensor output = TiledAttention(options, 0).forward(operands, starts).transpose(1, 2);
  const Tensor is_blind = (hidden == keys).view({batch, 1, 1});
  return as_heads(masked_fill(output.flatten(2), is_blind, 0), shape[1]);
}

/// The operand with the query's axes in front, as [batch, heads, time, width].
Tensor with_four_axes(const Tensor& operand, const Shape& query, bool heads_differ) {
  if (query.size() == 2) return operand.unsqueeze(0).unsqueeze(0);
  if (query.size() == 3) return operand.unsqueeze(heads_differ ? 0 : 1);
  Shape shape = query;
  for (const int axis : {-3, -2}) shape[axis] = operand.size(axis);
  const Tensor whole = shape == operand.shape() ? operand : operand.expand(shape);
  return query.size() == 4 ? whole : whole.flatten(0, -4);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  Qkv operands = {query, key, value};
  check(operands, options);
  const DType dtype = promote(query.dtype(), promote(key.dtype(), value.dtype()));
  for (Tensor& operand : operands) operand = operand.to(dtype);
  if (!can_tile(operands, options)) return composite_attention(operands, options);

  for (Tensor& operand : operands) {
    operand = with_four_axes(operand, query.shape(), query.size(0) != key.size(0));
  }
  if (options.attn_mask.defined()) return attend_past_padding(operands, options);
  const Tensor output = TiledAttention(options, 0).forward(operands, options.document_starts);
  return query.dim() == 4 ? output : output.reshape(query.shape());
}

Tensor packed_attention(const Tensor& qkv, int64_t heads, const AttentionOptions& options) {
  bool tiled = false;
  {
    const Op op(kName, {qkv});
    if (qkv.dim() != 3 || heads < 1 || qkv.size(2) % (3 * heads) != 0) {
      fail_op(op, "qkv is {}; it must be [batch, time, 3 × heads × width], here for {} heads",
              qkv.shape(), heads);
    }
    const Qkv operands = split_packed(qkv, heads);
    check(operands, options);
    tiled = can_tile(operands, options);
  }
  if (tiled && !options.attn_mask.defined()) {
    return TiledAttention(options, heads).forward({qkv}, options.document_starts);
  }
  const Qkv operands = split_packed(qkv, heads);
  const Tensor output =
      tiled ? attend_past_padding(operands, options) : composite_attention(operands, options);
  return output.transpose(1, 2).flatten(2);
}

}  // namespace lockstep
