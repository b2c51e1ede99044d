// The decoder families, against scripts/fixtures/families.py.
#include "lockstep/autograd/grad.hpp"
#include "lockstep/models/generate.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/runtime/random.hpp"
#include "models/families/family.hpp"
#include "models/families/support_table.hpp"
#include "runtime/io/safetensors.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/family_fixtures.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::families_test {
namespace {

constexpr int64_t kBatch = 4;
constexpr int64_t kTime = 12;
constexpr Tolerance kWithin{0, 1e-4};

Tensor expected(const std::string& name) {
  const safetensors::Reader reader(family_fixture("expected.safetensors"));
  const safetensors::Entry& entry = reader.at(name);
  std::vector<float> values(entry.shape.numel());
  reader.read_floats(entry, 0, std::ssize(values), values.data());
  return tensor(values, entry.shape);
}

Tensor rows_of_step(int64_t step) { return expected("tokens")[step].to(DType::int64); }
Tensor first_row() { return rows_of_step(0).narrow(0, 0, 1).narrow(1, 0, kTime); }
Tensor two_documents(int64_t rows) {
  return index_tensor({0, 0, 0, 0, 0, 5, 5, 5, 5, 5, 5, 5}).expand({rows, kTime});
}

/// The first row of each micro-batch ends in padding.
StepResult take_step(Engine& engine, LanguageModel& model, bool packs = false) {
  for (const MicroBatch micro : engine.micro_batches()) {
    const Tensor rows = rows_of_step(micro.step).narrow(0, micro.first_sample % kBatch, micro.size);
    const Tensor targets = rows.narrow(1, 1, kTime).clone();
    targets[0].slice(0, kTime - 3).fill_(-100);
    model(rows.narrow(1, 0, kTime), targets, packs ? two_documents(micro.size) : Tensor())
        .backward();
  }
  return engine.step();
}

/// The model of a fixture's config, with some keys changed.
std::shared_ptr<LanguageModel> with_keys(const std::string& name, const std::string& keys) {
  ConfigFile config = ConfigFile::parse(keys, "config.json");
  config.fill_from(ConfigFile::read(family_fixture(name + "/config.json")));
  return make_model(config, 0);
}

TEST_CASE("each family follows transformers for ten steps, and comes back from its own export") {
  const std::string name = GENERATE(from_range(family_fixtures()));
  INFO(name);
  const auto model = load_pretrained(family_fixture(name));
  model->eval();
  check_close((*model)(first_row()), expected(name + ".logits"), kWithin);
  const Tensor rows = rows_of_step(0);
  check_close((*model)(rows.narrow(1, 0, kTime), rows.narrow(1, 1, kTime), two_documents(kBatch)),
              expected(name + ".packed"), kWithin);
  model->train();
  std::vector<float> losses;
  std::vector<float> norms;
  Engine engine(*model, AdamW({.lr = 3e-3, .eps = 1e-6, .weight_decay = 0.1}),
                {.global_batch = kBatch, .micro_batch = kBatch, .clip = 1});
  for (int step = 0; step < 10; ++step) {
    const StepResult result = take_step(engine, *model);
    losses.push_back(static_cast<float>(result.loss));
    norms.push_back(static_cast<float>(result.grad_norm));
  }
  check_close(tensor(losses), expected(name + ".losses"), kWithin);
  check_close(tensor(norms), expected(name + ".norms"), {1e-3, 0});

  const ScratchDir folder;
  save_pretrained(*model, folder.path());
  const auto again = load_pretrained(folder.path());
  CHECK(content_hash(*again) == content_hash(*model));
  CHECK(same_bits((*again)(first_row()), (*model)(first_row())));
}

TEST_CASE("each family gives the same logits through its cache") {
  const std::string name = GENERATE(from_range(family_fixtures()));
  INFO(name);
  const auto model = load_pretrained(family_fixture(name));
  KeyValueCache cache;
  for (const int64_t end : {1, 4, 5, 8, 9, 12}) {
    if (name == "llama-dynamic" && end > 8) break;  // as in transformers, old keys keep their turn
    if (!model->keeps_cache(cache.length(), end)) {
      CHECK(name == "phi3");
      CHECK_THROWS_WITH(model->next_logits(first_row().slice(1, cache.length(), end), cache),
                        mentions("clear the cache"));
      cache.clear();
    }
    const Tensor logits = model->next_logits(first_row().slice(1, cache.length(), end), cache);
    CHECK(cache.length() == end);
    check_close(logits, (*model)(first_row().narrow(1, 0, end)).select(1, end - 1), kWithin);
  }
  CHECK(generate(*model, {1, 2}, {.max_new_tokens = 20}).size() == 20);
}

TEST_CASE("each family gives one hash and the same metrics under drawn layouts") {
  const size_t index = GENERATE(range<size_t>(0, family_fixtures().size()));
  const std::string name = family_fixtures()[index];
  const bool has_adapters = GENERATE(false, true);
  const RankBody body = [&](const Layout& layout, Observed& observed) {
    manual_seed(5);
    const auto model = load_pretrained(family_fixture(name), 0.1);
    // One expert alone takes another path than all of them.
    if (has_adapters)
      apply_lora(*model,
                 {.rank = 2, .dropout = 0.1, .targets = {name == "olmoe" ? "experts.1.*" : "*"}});
    const DType precision = (index % 2 == 0) == has_adapters ? DType::bfloat16 : DType::float32;
    Engine engine(*model, AdamW({.lr = 1e-2}),
                  {.global_batch = kBatch, .micro_batch = 1, .clip = 1, .precision = precision},
                  layout);
    for (int step = 0; step < 2; ++step) observed.add(take_step(engine, *model, step == 1).loss);
    for (const auto& [metric, value] : engine.metrics()) observed.add(value);
    observed.add(engine.weights_hash());
  };
  const Observed plain = run_in({}, body);
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const Setting setting = draw_setting(10 * index + (has_adapters ? 5 : 0) + seed, 2);
    INFO(name << (has_adapters ? " with LoRA, " : ", ") << setting.describe());
    check_same(run_in(setting, body), plain);
  }
}

TEST_CASE("adapters compute what their merged weights do, on all experts or on one") {
  const std::string target = GENERATE("*", "experts.1.*");
  const auto model = load_pretrained(family_fixture("mixtral"));
  const Tensor before = (*model)(first_row());
  apply_lora(*model, {.rank = 2, .targets = {target}});
  for (const auto& [name, parameter] : model->named_parameters()) {
    if (name.ends_with("lora_B.weight")) initialize(parameter, Init::normal(0, 0.05));
  }
  const Tensor adapted = (*model)(first_row());
  CHECK(!same_bits(adapted, before));
  merge_lora(*model);
  check_close((*model)(first_row()), adapted, kWithin);
}

TEST_CASE("a router without preferences reports the load and the loss of its first experts") {
  const auto model = load_pretrained(family_fixture("mixtral"));
  for (const auto& [name, parameter] : model->named_parameters()) {
    if (name.ends_with("moe.gate.weight")) initialize(parameter, Init::constant(0));
  }
  CHECK(balancing_weight(*model) == 0.3);
  Engine engine(*model, AdamW(), {.global_batch = kBatch, .micro_batch = 2});
  take_step(engine, *model);
  // Every token takes 3 of the 4 experts, each with the probability 1/4.
  CHECK(engine.metrics().at("expert_load") == Approx(4.0 / 3));
  CHECK(engine.metrics().at("balancing_loss") == Approx(3));
  const auto dense = load_pretrained(family_fixture("qwen3"));
  CHECK_THROWS_WITH(set_balancing_weight(*dense, 0.1), mentions("no experts"));
}

TEST_CASE("each family can be made from a shape, and saved as itself") {
  for (const auto& [type, family] : all_families()) {
    INFO(type);
    const ModelShape shape{.type = type,
                           .layers = 4,
                           .heads = 2,
                           .width = 16,
                           .ff_width = 8,
                           .context = kTime,
                           .vocab = 32};
    const auto model = model_from_shape(shape);
    const ScratchDir folder;
    save_pretrained(*model, folder.path());
    const auto again = load_pretrained(folder.path());
    CHECK(shape_of(*again).type == type);
    CHECK(shape_of(*again).ff_width == 8);
    CHECK(same_bits((*again)(first_row()), (*model)(first_row())));
  }
}

TEST_CASE("options that transformers would compute otherwise are refused by name") {
  const std::array<const char*, 3> cases[] = {
      {"qwen3", R"({"is_causal": false})", "is_causal is false"},
      {"gemma2", R"({"use_bidirectional_attention": true})", "use_bidirectional_attention"},
      {"qwen3", R"({"per_layer_config": {"0": {"sliding_window": 2}}})", "per_layer_config"},
      {"qwen3", R"({"layer_types": ["chunked_attention", "full_attention"]})", "sliding_attention"},
      {"qwen3", R"({"layer_types": ["full_attention"]})", "each of the 2 layers"},
      {"qwen3", R"({"rope_scaling": {"rope_type": "proportional"}})", "proportional"},
      {"granitemoehybrid", R"({"layer_types": ["mamba", "attention"]})", "Mamba"},
      {"granitemoehybrid", R"({"num_local_experts": 4})", "num_local_experts"},
      {"phi3", R"({"partial_rotary_factor": 1.0})", "must hold 4 numbers"},
      {"gpt_neox", R"({"rotary_pct": 0.4})", "turn 3 of"},
      {"mixtral", R"({"num_experts_per_tok": 5})", "only 4 experts"},
      {"mixtral", R"({"num_local_experts": 99999999})", "at most 100000"},
      {"qwen3_5_text", R"({"linear_num_key_heads": 3})", "must divide"}};
  for (const auto& [name, keys, message] : cases) {
    CHECK_THROWS_AS(with_keys(name, keys), InputError);
    CHECK_THROWS_WITH(with_keys(name, keys), mentions(message));
  }
}

TEST_CASE("an empty rope_scaling hides nothing, and the outer original context wins") {
  const auto logits = [](const std::string& keys) {
    manual_seed(1);
    return (*with_keys("qwen3", keys))(first_row());
  };
  const std::string llama3 =
      R"("rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
      "high_freq_factor": 4, "original_max_position_embeddings": )";
  CHECK(same_bits(logits(R"({"rope_scaling": {}})"), logits("{}")));
  const Tensor outer = logits(R"({"original_max_position_embeddings": 4, )" + llama3 + "400}}");
  CHECK(same_bits(outer, logits("{" + llama3 + "4}}")));
  CHECK(!same_bits(outer, logits("{" + llama3 + "400}}")));
}

// Users' adapter runs record it, and would refuse their base if it changed.
TEST_CASE("the hash of each family's model stays as it is") {
  std::string hashes;
  for (const std::string& name : family_fixtures()) {
    hashes += name + " " + content_hash(*load_pretrained(family_fixture(name))) + "\n";
  }
  CHECK(hashes == read_whole_file(source_dir() / "tests/fixtures/pinned/family_hashes.txt"));
}

TEST_CASE("the manual's table of families is that of the code") {
  INFO(support_table());
  CHECK(read_whole_file(source_dir() / "docs/models.md").find(support_table()) !=
        std::string::npos);
}

}  // namespace
}  // namespace lockstep::testing::families_test
