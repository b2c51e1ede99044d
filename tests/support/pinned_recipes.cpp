#include "tests/support/pinned_recipes.hpp"

#include <cstdlib>
#include <fstream>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/muon.hpp"
#include "lockstep/runtime/random.hpp"
#include "lockstep/zero/engine.hpp"
#include "runtime/philox.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/paths.hpp"

namespace lockstep::testing {
namespace {

constexpr int64_t kPinnedContext = 19;
constexpr int64_t kPinnedVocab = 67;

std::unique_ptr<LanguageModel> make_pinned_model(const PinnedRecipe& recipe) {
  if (recipe.model == PinnedRecipe::Model::gpt2) {
    return std::make_unique<GPT2>(GPT2Options{.layers = 2,
                                              .heads = 3,
                                              .width = 48,
                                              .context = kPinnedContext,
                                              .vocab = kPinnedVocab,
                                              .dropout = recipe.dropout});
  }
  return std::make_unique<Llama>(LlamaOptions{.layers = 2,
                                              .heads = 4,
                                              .kv_heads = 2,
                                              .width = 64,
                                              .ff_width = 88,
                                              .context = kPinnedContext,
                                              .vocab = kPinnedVocab,
                                              .dropout = recipe.dropout});
}

void backward_on_pinned_samples(LanguageModel& model, const MicroBatch& micro, bool two_passes) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> targets;
  double target_count = 0;
  for (int64_t i = 0; i < micro.size * kPinnedContext; ++i) {
    const uint64_t number = mix(micro.first_sample, i);
    const bool has_target = number % 5 != 0;
    tokens.push_back(static_cast<int64_t>(number % kPinnedVocab));
    targets.push_back(has_target ? (tokens.back() * 7 + 1) % kPinnedVocab : -100);
    target_count += has_target ? 1 : 0;
  }
  micro.set_weight(target_count);
  const Shape shape{micro.size, kPinnedContext};
  const Tensor loss = model(index_tensor(tokens, shape), index_tensor(targets, shape));
  if (two_passes) (loss * loss * 0.1).backward({.retain_graph = true});
  loss.backward();
}

}  // namespace

const std::vector<PinnedRecipe>& pinned_recipes() {
  using enum DType;
  using enum PinnedRecipe::Model;
  static const std::vector<PinnedRecipe> recipes = {
      {.name = "gpt2_fp32"},
      {.name = "gpt2_bf16_dropout", .precision = bfloat16, .dropout = 0.1},
      {.name = "gpt2_fp16_two_passes", .precision = float16, .two_passes = true},
      {.name = "gpt2_fp32_muon_presum", .presum = 2, .muon = true},
      {.name = "gpt2_fp32_lora", .lora = true},
      {.name = "llama_fp32_dropout_two_passes", .model = llama, .dropout = 0.1, .two_passes = true},
      {.name = "llama_bf16_muon", .model = llama, .precision = bfloat16, .muon = true},
      {.name = "llama_bf16_lora", .model = llama, .precision = bfloat16, .lora = true},
      {.name = "llama_bf16_presum",
       .model = llama,
       .precision = bfloat16,
       .reduce_dtype = bfloat16,
       .presum = 3},
      {.name = "llama_fp16", .model = llama, .precision = float16, .reduce_dtype = float16},
      {.name = "llama_fp16_presum", .model = llama, .precision = float16, .presum = 2}};
  return recipes;
}

std::string train_pinned(const PinnedRecipe& recipe, const Layout& layout) {
  manual_seed(7);
  const std::unique_ptr<LanguageModel> model = make_pinned_model(recipe);
  if (recipe.lora) apply_lora(*model, {.rank = 4, .dropout = 0.05});
  AdamW optimizer({.lr = 3e-3});
  if (recipe.muon) {
    optimizer.add_param_group({hidden_matrices(*model), make_update_rule(MuonOptions{}), 1e-2});
  }
  Recipe settings{.global_batch = 10,
                  .micro_batch = 2,
                  .presum = recipe.presum,
                  .clip = 1,
                  .precision = recipe.precision,
                  .reduce_dtype = recipe.reduce_dtype};
  if (recipe.precision == DType::float16) settings.loss_scale = LossScale{1024, 1};
  Engine engine(*model, optimizer, settings, layout);
  for (int step = 0; step < 2; ++step) {
    for (const MicroBatch micro : engine.micro_batches()) {
      backward_on_pinned_samples(*model, micro, recipe.two_passes);
    }
    const StepResult result = engine.step();
    if (!result.skipped.empty()) throw Error(recipe.name + " skipped a step: " + result.skipped);
  }
  return engine.weights_hash();
}

bool check_pinned(const std::string& name, const std::string& lines) {
  if (const char* folder = std::getenv("LOCKSTEP_PIN")) {
    std::ofstream file(std::filesystem::path(folder) / (name + ".txt"));
    REQUIRE(file << lines << std::flush);
    return true;
  }
  const auto path = source_dir() / "tests/fixtures/pinned" / (name + ".txt");
  if (!std::filesystem::exists(path)) return false;
  CHECK(lines == read_whole_file(path));
  return true;
}

}  // namespace lockstep::testing
