// Each family's blocks train to the pinned weights. scripts/check-bits runs this with other
// compilers and on Arm.
#include "lockstep/autograd/ops/create.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/engine.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/family_fixtures.hpp"
#include "tests/support/pinned_recipes.hpp"

namespace lockstep::testing::pinned_test {

std::string hash_after_a_step(const std::string& family, DType precision) {
  manual_seed(3);
  const auto model = load_pretrained(family_fixture(family));
  model->train();
  // With so large an eps, a weight's change follows its gradient's size, not only its sign.
  Engine engine(*model, AdamW({.lr = 1, .eps = 1}),
                {.global_batch = 2, .micro_batch = 2, .precision = precision});
  for ([[maybe_unused]] const MicroBatch micro : engine.micro_batches()) {
    const Tensor rows = randint(0, 20, {2, 13});
    const Tensor targets = rows.narrow(1, 1, 12);
    (*model)(rows.narrow(1, 0, 12), targets).backward();
  }
  REQUIRE(engine.step().skipped.empty());
  return engine.weights_hash();
}

TEST_CASE("every instruction set trains each family to its pinned weights") {
  for_each_vector_target([] {
    std::string lines;
    for (const std::string& family : family_fixtures()) {
      for (const DType precision : {DType::float32, DType::bfloat16}) {
        lines += hash_after_a_step(family, precision) + " ";
      }
      lines += family + "\n";
    }
    REQUIRE(check_pinned("family_weights", lines));
  });
}

}  // namespace lockstep::testing::pinned_test
