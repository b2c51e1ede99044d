// Prints a MODEL's logits for the tokens given, as JSON, for scripts/check_transformers.py.
#include <fmt/core.h>

#include "apps/text/saved_model.hpp"

int main(int argc, char** argv) try {
  if (argc < 3) throw lockstep::InputError("usage: apps_logits MODEL TOKEN...");
  std::vector<int64_t> tokens;
  for (int i = 2; i < argc; ++i) tokens.push_back(std::stoll(argv[i]));
  const auto model = lockstep::apps::read_saved_model(argv[1], "latest").model;
  const char* before = "[";
  for (const float logit : (*model)(lockstep::index_tensor(tokens).unsqueeze(0)).to_vector()) {
    fmt::print("{}{}", before, logit);
    before = ", ";
  }
  fmt::print("]\n");
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
