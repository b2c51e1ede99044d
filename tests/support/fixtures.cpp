#include "tests/support/fixtures.hpp"

#include <cmath>
#include <sstream>

#include "lockstep/autograd/grad.hpp"
#include "lockstep/autograd/gradcheck.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing {
namespace {

/// scripts/fixtures/common.py describes the format.
struct Case {
  int line;
  std::string op;
  bool smooth;
  FixtureCall call;
  Tensors grads;  // undefined for an input that takes none
  Tensor output;
};

double to_number(const std::string& word) { return std::strtod(word.c_str(), nullptr); }

Tensor read_tensor(std::istream& words) {
  std::string word;
  words >> word;
  auto dtype = DType::boolean;
  while (dtype != DType::float32 && word != to_string(dtype)) {
    dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
  }
  REQUIRE(word == to_string(dtype));
  Shape shape;
  while (words >> word && word != ":") shape.push_back(std::stoll(word));
  std::vector<float> reals;
  std::vector<int64_t> integers;
  while (words >> word) {
    if (is_floating(dtype)) {
      reals.push_back(static_cast<float>(to_number(word)));
    } else {
      integers.push_back(std::stoll(word));
    }
  }
  return (is_floating(dtype) ? tensor(reals, shape) : index_tensor(integers, shape)).to(dtype);
}

std::vector<Case> read_cases(const std::string& family) {
  std::istringstream file(read_whole_file(source_dir() / "tests/fixtures" / (family + ".txt")));
  std::vector<Case> cases;
  std::string line, kind, word;
  for (int number = 1; std::getline(file, line); ++number) {
    std::istringstream words(line);
    if (!(words >> kind) || kind == "#") continue;
    if (kind == "smooth" || kind == "kinked") {
      cases.push_back({number, "", kind == "smooth"});
      words >> cases.back().op;
      while (words >> word) cases.back().call.args.push_back(to_number(word));
    } else if (kind == "in") {
      cases.back().call.inputs.push_back(read_tensor(words));
      cases.back().grads.emplace_back();
    } else {
      (kind == "grad" ? cases.back().grads.back() : cases.back().output) = read_tensor(words);
    }
  }
  return cases;
}

Tensor seed_for(const Tensor& output) {
  std::vector<float> values(output.numel());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(std::cos(i + 1.0));
  return tensor(values, output.shape()).to(output.dtype());
}

FixtureCall fresh_call(const Case& known, bool strided) {
  FixtureCall call = known.call;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    call.inputs[i] = strided ? strided_copy(call.inputs[i]) : call.inputs[i].clone();
    if (known.grads[i].defined()) call.inputs[i].requires_grad_();
  }
  return call;
}

/// Returns whether the output has a gradient.
bool check_values(const Case& known, const FixtureOp& op, bool strided) {
  INFO((strided ? "strided" : "contiguous"));
  const FixtureCall call = fresh_call(known, strided);
  const Tensor output = op.function(call);
  CHECK(std::string(to_string(output.dtype())) == to_string(known.output.dtype()));
  check_close(output, known.output, op.tolerance);
  if (output.requires_grad()) {
    output.backward(strided ? strided_copy(seed_for(output)) : seed_for(output));
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    INFO("input " << i);
    CHECK(same_bits(call[i], known.call[i]));
    if (known.grads[i].defined()) check_close(call[i].grad(), known.grads[i], op.tolerance);
  }
  return output.requires_grad();
}

void check_derivatives(const Case& known, const FixtureOp& op) {
  const FixtureCall call = fresh_call(known, false);
  const auto function = [&](const Tensors&) { return op.function(call); };
  CHECK_NOTHROW(gradcheck(function, call.inputs));
  if (op.second_order) {
    CHECK_NOTHROW(gradgradcheck(function, call.inputs));
  } else {
    CHECK_THROWS_WITH(op.function(call).sum().backward({.create_graph = true}),
                      mentions("create_graph"));
  }
}

}  // namespace

void check_fixtures(const std::string& family, const std::vector<FixtureOp>& ops) {
  const std::vector<Case> cases = read_cases(family);
  std::vector<int> uses(ops.size());
  for (const Case& known : cases) {
    INFO(known.op << " at tests/fixtures/" << family << ".txt:" << known.line);
    size_t index = 0;
    while (index < ops.size() && ops[index].name != known.op) ++index;
    REQUIRE(index < ops.size());
    ++uses[index];
    bool differentiable = false;
    for (bool strided : {false, true}) {
      CHECK_NOTHROW(differentiable = check_values(known, ops[index], strided));
    }
    // The rules do not depend on the device, and finite differences are slow on the emulated one.
    if (default_device() != Device::cpu) continue;
    if (differentiable && known.smooth) check_derivatives(known, ops[index]);
  }
  for (size_t index = 0; index < ops.size(); ++index) {
    INFO(ops[index].name << " has no case");
    CHECK(uses[index] > 0);
  }
}

}  // namespace lockstep::testing
