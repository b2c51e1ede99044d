// The bits of a spread of recipes, and the messages that their steps take, are those on record.

#include "runtime/fail.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/pinned_recipes.hpp"
#include "tests/zero/counting.hpp"

namespace lockstep::testing::pinned_test {

std::string hash_on_one_rank(const PinnedRecipe& recipe) {
  const auto train = [&](const Layout& layout, Observed& seen) {
    seen.add(train_pinned(recipe, layout));
  };
  return run_in({}, train).texts[0];
}

TEST_CASE("every instruction set gives the pinned weights") {
  for_each_vector_target([&] {
    std::string lines;
    for (const PinnedRecipe& recipe : pinned_recipes()) {
      lines += fmt::format("{} {}\n", hash_on_one_rank(recipe), recipe.name);
    }
    REQUIRE(check_pinned("weights", lines));
  });
}

TEST_CASE("each stage takes its pinned messages") {
  std::string lines = "recipe ranks stage exchanges transfers sends bytes\n";
  for (const PinnedRecipe& recipe : pinned_recipes()) {
    const std::string expected = hash_on_one_rank(recipe);
    for (const auto& [ranks, stage] : {std::pair{2, 0}, {3, 1}, {4, 3}}) {
      std::string hash;
      const std::vector<Counts> of_ranks = run_counted(ranks, 1, [&, stage = stage](Counts&) {
        const std::string mine = train_pinned(recipe, {.stage = stage});
        if (rank() == 0) hash = mine;
      });
      CHECK(hash == expected);
      Counts all;
      for (const Counts& counts : of_ranks) all += counts;
      lines += fmt::format("{} {} {} {} {} {} {}\n", recipe.name, ranks, stage,
                           of_ranks[0].exchanges, all.transfers, all.sends, all.bytes);
    }
  }
  REQUIRE(check_pinned("messages", lines));
}

}  // namespace lockstep::testing::pinned_test
