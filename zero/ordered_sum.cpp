#include "zero/ordered_sum.hpp"

#include <utility>

namespace lockstep::zero {
namespace {

void fold(const kernels::Fold& kernel) { kernels::launch(kernel.result.device, kernel); }

// Whether the sum can live in the term's memory, without keeping a larger buffer alive.
bool can_adopt(const Array& values, const Place& place) {
  constexpr int64_t kPadding = 256;
  return place.offload == Offload::none && values.dtype == DType::float32 &&
         values.is_exclusive() && values.storage->bytes() <= values.bytes() + kPadding;
}

}  // namespace

void OrderedSum::add(std::vector<Term> terms, const Place& place, const char* name) {
  auto next = terms.begin();
  if (!values_ && next != terms.end()) {
    Term& first = *next++;
    const Label label{Category::gradients, "an accumulator", name};
    if (can_adopt(first.values, place)) {
      values_ = Shelf(std::move(first.values), label);
      pending_factor_ = first.factor;
    } else if (next != terms.end() && first.values.dtype == DType::float32 &&
               can_adopt(next->values, place)) {
      fold({next->values, first.values, first.factor, next->values, next->factor});
      values_ = Shelf(std::move(next++->values), label);
    } else {
      values_ = Shelf(place, first.values.numel(), DType::float32, label);
      values_.in_pieces([&](Range piece) {
        const Array result = values_.borrow_blank(piece);
        fold({result, {}, 1, first.values.flat(piece.begin, piece.count), first.factor});
        values_.write(piece.begin, result);
      });
    }
  }
  for (; next != terms.end(); ++next) add_piecewise(*next);
}

void OrderedSum::add(Term term, const Place& place, const char* name) {
  std::vector<Term> terms;
  terms.push_back(std::move(term));
  add(std::move(terms), place, name);
}

void OrderedSum::add_piecewise(const Term& term) {
  values_.in_pieces([&](Range piece) {
    const Array sum = values_.borrow(piece);
    fold({sum, sum, pending_factor_, term.values.flat(piece.begin, piece.count), term.factor});
    values_.write(piece.begin, sum);
  });
  pending_factor_ = 1;
}

void OrderedSum::add(OrderedSum other, float factor, float other_factor) {
  for (const auto& [sum, outer] : {std::pair{this, factor}, {&other, other_factor}}) {
    if (outer == 1) continue;
    sum->settle();
    sum->pending_factor_ = outer;
  }
  values_.in_pieces([&](Range piece) {
    const Array sum = values_.borrow(piece);
    fold({sum, sum, pending_factor_, other.values_.borrow(piece), other.pending_factor_});
    values_.write(piece.begin, sum);
  });
  pending_factor_ = 1;
}

void OrderedSum::settle() {
  if (pending_factor_ == 1) return;
  values_.in_pieces([&](Range piece) {
    const Array sum = values_.borrow(piece);
    fold({sum, {}, 1, sum, pending_factor_});
    values_.write(piece.begin, sum);
  });
  pending_factor_ = 1;
}

}  // namespace lockstep::zero
