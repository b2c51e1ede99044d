#include "zero/storage/ordered_sum.hpp"

#include <utility>

#include "kernels/update/gradient_sums.hpp"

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

void OrderedSum::add(std::vector<Terms> terms, const Place& place, const char* name) {
  auto next = terms.begin();
  if (!values_ && next != terms.end()) {
    Terms& first = *next++;
    const Label label{Category::gradients, "an accumulator", name};
    if (can_adopt(first.values, place)) {
      values_ = StateBuffer(std::move(first.values), label);
      pending_factor_ = first.factors[0];
    } else if (next != terms.end() && next->factors.size() == 1 &&
               first.values.dtype == DType::float32 && can_adopt(next->values, place)) {
      fold({acquire(next->values), acquire(first.values), first.factors[0], acquire(next->values),
            next->factors[0]});
      values_ = StateBuffer(std::move(next++->values), label);
    } else {
      values_ = StateBuffer(place, first.values.numel(), DType::float32, label);
      values_.in_pieces([&](Range piece) {
        const Array result = values_.borrow_blank(piece);
        fold({acquire(result),
              {},
              1,
              acquire(first.values.flat(piece.begin, piece.count)),
              first.factors[0]});
        values_.write(piece.begin, result);
      });
    }
  }
  for (; next != terms.end(); ++next) {
    const int64_t count = values_.count();
    repeat_alike(place.device, std::ssize(next->factors), [&](int64_t i) {
      add_piecewise(next->values.flat(i * count, count), next->factors[i]);
    });
  }
}

void OrderedSum::add(Terms terms, const Place& place, const char* name) {
  std::vector<Terms> all;
  all.push_back(std::move(terms));
  add(std::move(all), place, name);
}

void OrderedSum::add_piecewise(const Array& term, float factor) {
  values_.in_pieces([&](Range piece) {
    const Array sum = values_.borrow(piece);
    fold({acquire(sum), acquire(sum), pending_factor_, acquire(term.flat(piece.begin, piece.count)),
          factor});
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
