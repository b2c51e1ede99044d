// A parsed template.
#pragma once

#include "data/jinja/value.hpp"

namespace lockstep::jinja {

struct Expression {
  enum class Kind : uint8_t {
    constant,
    variable,     // `name`
    list,         // operands
    tuple,        // operands
    dict,         // keys and values in turn
    attribute,    // operands[0].name
    item,         // operands[0][operands[1]]
    slice,        // subject, start, stop, step
    call,         // the function, and then its arguments
    filter,       // the subject, and then the arguments of `name`
    test,         // the same
    binary,       // two operands and the sign `name`
    both,         // and
    either,       // or
    negation,     // not
    conditional,  // the condition, and the values if it holds and if not
    captured,     // what the body of a `set` or a `filter` printed
  };
  Kind kind = Kind::constant;
  int line = 0;
  std::string name;
  Value constant;
  std::vector<Expression> operands;
  std::vector<std::string> keywords;  // the names of the last operands; * and ** spread one
  int height = 1;
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  enum class Kind : uint8_t {
    output,      // expressions[0], which may use what bodies[0] prints
    branch,      // a condition for each body, but for a last `else`
    loop,        // `names` in expressions[0] if expressions[1]; a body, and one for `else`
    assignment,  // `names`, or names[0].attribute, = expressions[0], which may use bodies[0]
    macro,       // names[0] with the parameters after it, each with its default
    generation,
    leave_loop,
    next_item,
  };
  Kind kind = Kind::output;
  int line = 0;
  std::vector<std::string> names;
  std::string attribute;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
};

/// `line` follows the work, for the message of a Fault.
Body parse(std::string_view source, int& line);

}  // namespace lockstep::jinja
