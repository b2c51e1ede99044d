// Recipes whose results are kept in tests/fixtures/pinned, so that no change moves them unnoticed.
#pragma once

#include <string>
#include <vector>

#include "lockstep/zero/options.hpp"

namespace lockstep::testing {

struct PinnedRecipe {
  enum class Model { gpt2, llama };

  std::string name;
  Model model = Model::gpt2;
  DType precision = DType::float32;
  DType reduce_dtype = DType::float32;
  int64_t presum = 1;
  double dropout = 0;
  bool muon = false;
  bool lora = false;
  bool two_passes = false;
};

const std::vector<PinnedRecipe>& pinned_recipes();

/// Takes two steps, and returns the weights hash. All ranks of a job call it.
std::string train_pinned(const PinnedRecipe& recipe, const Layout& layout);

/// Checks that `lines` are those of tests/fixtures/pinned/NAME.txt. With LOCKSTEP_PIN set to a
/// folder, it writes them there instead. Returns false if nothing is pinned under that name.
bool check_pinned(const std::string& name, const std::string& lines);

}  // namespace lockstep::testing
