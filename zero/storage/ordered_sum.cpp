#include "zero/storage/ordered_sum.hpp"

#include <utility>

#include "kernels/update/gradient_sums.hpp"

namespace lockstep::zero {
namespace {

void fold(const kernels::Fold& kernel) { kernels::launch(kernel.result.device, kernel); }

// Whether the sum can live in the terms' memory, without keeping a larger buffer alive.
bool can_adopt(const Terms& terms, const Place& place) {
  constexpr int64_t kPadding = 256;
  const Array& values = terms.values;
  return place.offload == Offload::none && terms.factors.size() == 1 &&
         values.dtype == DType::float32 && values.is_exclusive() &&
         values.storage->bytes() <= values.bytes() + kPadding;
}

}  // namespace

void OrderedSum::add(std::vector<Terms> terms, const Place& place, const char* name) {
  std::erase_if(terms, [](const Terms& each) { return each.factors[0] == 0; });
  if (terms.empty()) return;
  const bool is_new = !values_;
  if (is_new) {
    const Label label{Category::gradients, "an accumulator", name};
    const bool has_second = terms.size() > 1 && terms[0].factors.size() == 1;
    if (can_adopt(terms[0], place)) {
      values_ = StateBuffer(terms[0].values, label);
      if (terms.size() == 1) {
        pending_factor_ = terms[0].factors[0];
        return;
      }
    } else if (has_second && can_adopt(terms[1], place)) {
      values_ = StateBuffer(terms[1].values, label);
    } else {
      values_ = StateBuffer(place, terms[0].values.numel(), DType::float32, label);
    }
  }
  values_.in_pieces([&](Range piece) {
    const Array sum = is_new ? values_.borrow_blank(piece) : values_.borrow(piece);
    kernels::FoldMany kernel{acquire(sum), is_new ? View() : acquire(sum), pending_factor_};
    for (const Terms& each : terms) {
      kernel.terms.push_back(
          {acquire(each.values.flat(piece.begin, piece.count)), each.stride, each.factors});
    }
    kernels::launch(kernel.result.device, kernel);
    values_.write(piece.begin, sum);
  });
  pending_factor_ = 1;
}

void OrderedSum::add(OrderedSum other, float factor, float other_factor) {
  scale(factor);
  other.scale(other_factor);
  values_.in_pieces([&](Range piece) {
    const Array sum = values_.borrow(piece);
    fold({acquire(sum), acquire(sum), pending_factor_, acquire(other.values_.borrow(piece)),
          other.pending_factor_});
    values_.write(piece.begin, sum);
  });
  pending_factor_ = 1;
}

void OrderedSum::scale(float factor) {
  if (factor == 1) return;
  apply_pending_factor();
  pending_factor_ = factor;
}

void OrderedSum::apply_pending_factor() {
  if (pending_factor_ == 1) return;
  values_.in_pieces([&](Range piece) {
    const Array sum = values_.borrow(piece);
    fold({acquire(sum), {}, 1, acquire(sum), pending_factor_});
    values_.write(piece.begin, sum);
  });
  pending_factor_ = 1;
}

}  // namespace lockstep::zero
