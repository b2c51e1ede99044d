#pragma once

#include "data/jinja/syntax.hpp"

namespace lockstep::jinja {

/// The variables of the template, of a macro's call or of one pass through a loop.
struct Scope {
  Variables variables;
  std::shared_ptr<Scope> outer;
};

/// Finds the values of expressions.
class Evaluator {
 public:
  explicit Evaluator(int64_t steps) : budget(steps) {}
  Value value_of(const Expression& expression);

  Budget budget;
  std::shared_ptr<Scope> scope;
  Value captured;
  int line = 0;   // of the work at hand
  int depth = 0;  // of expressions, tags and calls together

 private:
  Value compute(const Expression& expression);
  Value look_up(const std::string& name);
  Items values_of(const std::vector<Expression>& expressions);
  Value dict_of(const Expression& expression);
  /// For the kinds that work on the values of all their operands.
  Value combine(const Expression& expression, Items operands);
};

inline constexpr int kMaxDepth = 2 * kMaxNesting;

}  // namespace lockstep::jinja
