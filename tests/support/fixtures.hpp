// Compares ops with PyTorch. scripts/fixtures/FAMILY.py writes tests/fixtures/FAMILY.txt, and
//
//   check_fixtures("FAMILY", {{"add", [](Call x) { return x[0] + x[1]; }}, ...});
//
// runs each of its cases: value, type and gradients, on the inputs as given and on strided copies;
// then gradcheck and gradgradcheck. An op that only one side names is a failure.
#pragma once

#include <string>

#include "tests/support/tensors.hpp"

namespace lockstep::testing {

/// The inputs of one case, and the numbers that its script gave as `args`.
struct FixtureCall {
  Tensors inputs;
  std::vector<double> args;

  /// Undefined beyond the last, which suits an optional input.
  Tensor operator[](size_t index) const { return index < inputs.size() ? inputs[index] : Tensor(); }
  double real(size_t index) const { return args.at(index); }
  int integer(size_t index) const { return static_cast<int>(args.at(index)); }
  bool flag(size_t index) const { return args.at(index) != 0; }
  /// The numbers from `first` on.
  Shape list(size_t first = 0) const { return {args.begin() + first, args.end()}; }
};
using Call = const FixtureCall&;

struct FixtureOp {
  std::string name;
  std::function<Tensor(Call)> function;
  Tolerance tolerance = {1e-5, 2e-6};
  /// If false, a recorded backward pass must be refused by name.
  bool second_order = true;
};

void check_fixtures(const std::string& family, const std::vector<FixtureOp>& ops);

}  // namespace lockstep::testing
