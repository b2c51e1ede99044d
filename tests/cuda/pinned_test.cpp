#include "runtime/fail.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/pinned_recipes.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::pinned_test {

TEST_CASE("the emulated device gives its pinned weights") {
  SKIP_UNLESS(cuda_is_emulated(), "a GPU's bits depend on its model and its libraries");
  std::string lines;
  for (const PinnedRecipe& recipe : pinned_recipes()) {
    if (recipe.name != "gpt2_bf16_dropout" && recipe.name != "llama_fp16") continue;
    const auto train = [&](const Layout& layout, Observed& seen) {
      seen.add(train_pinned(recipe, layout));
    };
    const Observed seen = run_in({.layout = {.device = Device::cuda}}, train);
    lines += fmt::format("{} {}\n", seen.texts[0], recipe.name);
  }
  REQUIRE(check_pinned("emulated_cuda", lines));
}

}  // namespace lockstep::testing::pinned_test
