// Models from Hugging Face folders, LoRA and Muon, against scripts/fixtures/pretrained.py.
#include "lockstep/models/pretrained.hpp"

#include <atomic>

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "lockstep/nn/modules/linear.hpp"
#include "lockstep/nn/optimizers/adam.hpp"
#include "lockstep/nn/optimizers/muon.hpp"
#include "lockstep/nn/optimizers/sgd.hpp"
#include "lockstep/runtime/memory.hpp"
#include "lockstep/runtime/random.hpp"
#include "models/formats/stored_weights.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/layouts.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::pretrained_test {
namespace {

constexpr int64_t kBatch = 4;
constexpr int64_t kTime = 12;
constexpr Tolerance kWithin{0, 1e-4};

std::string fixture(const std::string& name) {
  return source_dir() / "tests/fixtures/pretrained" / name;
}

Tensor stored(const std::string& file, const std::string& name) {
  const safetensors::Reader reader(file);
  const safetensors::Entry& entry = reader.at(name);
  std::vector<float> values(entry.shape.numel());
  reader.read_floats(entry, 0, std::ssize(values), values.data());
  return tensor(values, entry.shape);
}

Tensor expected(const std::string& name) { return stored(fixture("expected.safetensors"), name); }
Tensor rows_of_step(int64_t step) { return expected("tokens")[step].to(DType::int64); }
Tensor first_row() { return rows_of_step(0).narrow(0, 0, 1).narrow(1, 0, kTime); }

Tensor loss_of(LanguageModel& model, const Tensor& rows, const Tensor& starts = {}) {
  return model(rows.narrow(1, 0, kTime), rows.narrow(1, 1, kTime), starts);
}

/// The second document of each row starts at its sixth token.
Tensor two_documents(int64_t rows) {
  return index_tensor({0, 0, 0, 0, 0, 5, 5, 5, 5, 5, 5, 5}).expand({rows, kTime});
}

StepResult take_step(Engine& engine, LanguageModel& model, bool packs = false) {
  for (const MicroBatch micro : engine.micro_batches()) {
    const Tensor rows = rows_of_step(micro.step).narrow(0, micro.first_sample % kBatch, micro.size);
    loss_of(model, rows, packs ? two_documents(micro.size) : Tensor()).backward();
  }
  return engine.step();
}

void check_follows(LanguageModel& model, const std::string& name) {
  check_close(model(first_row()), expected(name + ".logits"), kWithin);
  check_close(loss_of(model, rows_of_step(0), two_documents(kBatch)), expected(name + ".packed"),
              kWithin);
  Engine engine(model, AdamW({.lr = 1e-2, .weight_decay = 0.1}),
                {.global_batch = kBatch, .micro_batch = 2, .clip = 1});
  std::vector<float> losses;
  std::vector<float> norms;
  for (int step = 0; step < 10; ++step) {
    const StepResult result = take_step(engine, model);
    losses.push_back(static_cast<float>(result.loss));
    norms.push_back(static_cast<float>(result.grad_norm));
  }
  check_close(tensor(losses), expected(name + ".losses"), kWithin);
  check_close(tensor(norms), expected(name + ".norms"), {1e-3, 0});
}

/// A copy of a fixture's folder with one edit in a text file.
class Edited : public ScratchDir {
 public:
  Edited(const std::string& name, const std::string& file, const std::string& from,
         const std::string& to) {
    std::filesystem::copy(fixture(name), path());
    std::string text = read_whole_file(path() / file);
    REQUIRE(text.find(from) != std::string::npos);
    write(file, text.replace(text.find(from), from.size(), to));
  }
};

TEST_CASE("each family follows transformers in PyTorch, and comes back from its own export") {
  const std::string name = GENERATE("gpt2", "llama", "llama_old", "qwen2", "olmo");
  INFO(name);
  const auto model = load_pretrained(fixture(name));
  check_follows(*model, name);
  const ScratchDir folder;
  save_pretrained(*model, folder.path());
  const auto again = load_pretrained(folder.path());
  CHECK(content_hash(*again) == content_hash(*model));
  CHECK(same_bits((*again)(first_row()), (*model)(first_row())));
}

// Users' adapter runs record it, and would refuse their base if it changed.
TEST_CASE("a model's hash stays as it is") {
  CHECK(content_hash(*load_pretrained(fixture("gpt2"))) == "2dfd916f3616833e");
  CHECK(content_hash(*load_pretrained(fixture("llama"))) == "8bc8e1bded37088f");
  CHECK(content_hash(*load_pretrained(fixture("qwen2"))) == "ca9f178115ab188c");
  CHECK(content_hash(*load_pretrained(fixture("olmo"))) == "5177c4891926b0c2");
}

TEST_CASE("reading tokens through the cache, in any pieces, gives PyTorch's logits") {
  const std::string name = GENERATE("gpt2", "llama_old");
  const auto model = load_pretrained(fixture(name));
  KeyValueCache cache;
  int64_t done = 0;
  for (const int64_t count : {3, 1, 1, 5, 1, 1}) {
    const Tensor logits = model->next_logits(first_row().narrow(1, done, count), cache);
    done += count;
    CHECK(cache.length() == done);
    check_close(logits, expected(name + ".logits").select(1, done - 1), kWithin);
  }
  CHECK_THROWS_WITH(model->next_logits(first_row(), cache), mentions("context of 16"));
}

TEST_CASE("any range of a transposed matrix can be read alone") {
  const std::string name = "h.1.mlp.c_proj.weight";
  const auto whole = stored(fixture("gpt2/model.safetensors"), name).t().to_vector<float>();
  const Init init =
      StoredWeights(fixture("gpt2"), {"model.safetensors"}).take(name, {16, 40}, true);
  for (int64_t first = 0; first < 640; first += 37) {
    for (const int64_t most : {1, 39, 40, 333}) {
      std::vector<float> part(std::min(most, 640 - first));
      init.fill()(part.data(), first, std::ssize(part), 0);
      CHECK(std::equal(part.begin(), part.end(), whole.begin() + first));
    }
  }
}

TEST_CASE("LoRA follows PEFT in PyTorch, and its exports give the same logits") {
  const bool is_gpt2 = GENERATE(true, false);
  const std::string base = is_gpt2 ? "gpt2" : "llama";
  const std::string name = base + "_lora";
  const Edited adapter(name, "adapter_config.json", "BASE", fixture(base));
  check_close((*load_pretrained(adapter.path()))(first_row()), expected(name + ".logits"), kWithin);

  const auto model = load_pretrained(fixture(base));
  apply_lora(*model,
             {.rank = 2,
              .alpha = 3,
              .targets = {is_gpt2 ? "c_attn" : "q_proj", is_gpt2 ? "h.*.c_fc" : "mlp.down_proj"}});
  check_close((*model)(first_row()), expected(base + ".logits"), kWithin);
  const std::string prefix = is_gpt2 ? "base_model.model.transformer." : "base_model.model.model.";
  for (const auto& [key, parameter] : model->named_parameters()) {
    if (!parameter.requires_grad()) continue;
    parameter.detach().copy_(stored(adapter.path() / "adapter_model.safetensors", prefix + key));
  }
  check_follows(*model, name);

  const Tensor trained = (*model)(first_row());
  const ScratchDir out;
  save_pretrained(*model, out.path() / "merged");
  save_adapter(*model, out.path() / "adapter", fixture(base));
  merge_lora(*model);
  check_close((*model)(first_row()), trained, kWithin);
  for (const char* folder : {"merged", "adapter"}) {
    CHECK(content_hash(*load_pretrained(out.path() / folder)) == content_hash(*model));
  }
}

TEST_CASE("what would be computed wrongly is refused by name") {
  const std::array<const char*, 4> edits[] = {
      {"llama", R"("llama",)", R"("mamba",)", "model_type is \"mamba\""},
      {"llama", R"("llama3")", R"("spiral")", "rope_type is \"spiral\""},
      {"llama", R"("silu")", R"("mish")", "hidden_act is \"mish\""},
      {"llama", "{", R"({"quantization_config": {},)", "quantization_config"},
      {"llama", "{", R"({"partial_rotary_factor": 0.5,)", "partial_rotary_factor is 0.5"},
      {"llama", R"(layers": 2)", R"(layers": 3)", "lacks the tensor model.layers.2."},
      {"llama", R"(layers": 2)", R"(layers": 1)", "holds the tensor model.layers.1."},
      {"llama", R"(layers": 2)", R"(layers": "2")", "must be an integer"},
      {"llama", R"(heads": 1)", R"(heads": 3)", "3 key-value heads do not divide"},
      {"llama", R"(size": 24)", R"(size": 25)", "has the shape [24, 16]"},
      {"llama", R"(embeddings": false)", R"(embeddings": true)", "differ"},
      {"llama", "{", "", "no valid JSON"},
      {"gpt2", "{", R"({"is_causal": false,)", "is_causal is false"},
      {"gpt2", R"(idx": false)", R"(idx": true)", "scale_attn_by_inverse_layer_idx"},
      {"gpt2", R"("gelu_new")", R"("relu")", "activation_function"}};
  for (const auto& [name, from, to, message] : edits) {
    const Edited folder(name, "config.json", from, to);
    CHECK_THROWS_AS(load_pretrained(folder.path()), InputError);
    CHECK_THROWS_WITH(load_pretrained(folder.path()), mentions(message));
  }
  const Edited index("llama", "model.safetensors.index.json", "model-0", "../model-0");
  CHECK_THROWS_WITH(load_pretrained(index.path()), mentions("beside the index"));
  const Edited variant("llama_lora", "adapter_config.json", R"(qalora": false)",
                       R"(qalora": true)");
  CHECK_THROWS_WITH(load_pretrained(variant.path()), mentions("use_qalora"));
}

TEST_CASE("Llama, loaded weights, LoRA and Muon give one hash under drawn layouts") {
  const int variant = GENERATE(0, 1, 2, 3);
  const RankBody body = [&](const Layout& layout, Observed& observed) {
    manual_seed(5);
    const auto model = variant == 0
                           ? std::make_shared<Llama>(LlamaOptions{.layers = 2,
                                                                  .heads = 4,
                                                                  .kv_heads = 2,
                                                                  .width = 48,
                                                                  .context = kTime,
                                                                  .vocab = 32,
                                                                  .dropout = 0.1})
                           : load_pretrained(fixture(variant == 1 ? "gpt2" : "llama"), 0.1);
    if (variant == 1) freeze(*model, {"wpe", "h.0.attn"});
    if (variant == 2) apply_lora(*model, {.rank = 3, .dropout = 0.2});
    AdamW optimizer({.lr = 1e-2});
    if (variant != 2)
      optimizer.add_param_group({hidden_matrices(*model), make_update_rule(MuonOptions{}), 1e-2});
    const DType precision = variant == 3 ? DType::bfloat16 : DType::float32;
    Engine engine(*model, optimizer,
                  {.global_batch = kBatch, .micro_batch = 1, .clip = 1, .precision = precision},
                  layout);
    for (int step = 0; step < 3; ++step) observed.add(take_step(engine, *model, step == 1).loss);
    observed.add(engine.weights_hash());
  };
  const Observed plain = run_in({}, body);
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const Setting setting = draw_setting(10 * variant + seed, 2);
    INFO("variant " << variant << ", " << setting.describe());
    check_same(run_in(setting, body), plain);
  }
}

TEST_CASE("an adapter in a recomputed block whose input needs no gradient gets its own") {
  // y = 2x + 4 B A x with A = 3 and B = 0: at x = 1, B has the gradient 12 and A none yet.
  const Observed observed = everywhere([](const Layout& layout, Observed& seen) {
    Sequential model;
    Linear& layer = model.add<Linear>(1, 1, LinearOptions{.bias = false});
    apply_lora(model, {.rank = 1, .alpha = 4});
    const std::vector<Tensor> parameters = model.parameters();
    initialize(layer.weight, Init::constant(2));
    initialize(parameters.at(1), Init::constant(3));
    Engine engine(model, SGD({.lr = 0.5}), {}, layout);
    for ([[maybe_unused]] const MicroBatch micro : engine.micro_batches())
      model(ones({1, 1})).sum().backward();
    engine.step();
    for (const Tensor& parameter : parameters) seen.add(parameter);
  });
  check_numbers(observed, {2, 3, -6});
}

TEST_CASE("frozen weights take no gradient, no master copy and no optimizer state") {
  constexpr int64_t kWidth = 512;
  constexpr int64_t kWorkingCopy = 2 * kWidth * kWidth;
  int64_t peak = 0;
  run_in({}, [&](const Layout& layout, Observed&) {
    Linear model(kWidth, kWidth);
    apply_lora(model, {.rank = 1});
    Engine engine(model, AdamW(), {.precision = DType::bfloat16}, layout);
    reset_peak_memory();
    for ([[maybe_unused]] const MicroBatch micro : engine.micro_batches())
      model(ones({1, kWidth})).sum().backward();
    engine.step();
    peak = memory_stats().at_peak.total;
  });
  CHECK(peak > kWorkingCopy);
  CHECK(peak < kWorkingCopy * 5 / 4);
}

TEST_CASE("patterns choose what is trained, and one that matches nothing is refused") {
  const auto model = load_pretrained(fixture("llama"));
  CHECK(hidden_matrices(*model).size() == 2 * 7);
  freeze(*model, {"embed_tokens", "layers.0", "*norm.weight", "mlp"});
  std::string trained;
  for (const auto& [name, parameter] : model->named_parameters()) {
    if (parameter.requires_grad() && !name.starts_with("layers.1.self_attn.")) trained += name;
  }
  CHECK(trained == "lm_head.weight");
  CHECK(hidden_matrices(*model).size() == 4);
  CHECK_THROWS_WITH(freeze(*model, {"mlp", "proj"}), mentions("'proj' matches no parameter"));
  CHECK_THROWS_WITH(apply_lora(*model, {.targets = {"lm_head"}}), mentions("matches no Linear"));
  apply_lora(*model);
  CHECK_THROWS_WITH(apply_lora(*model), mentions("has an adapter already"));
  const Engine engine(*model, AdamW());
  CHECK_THROWS_WITH(merge_lora(*model), mentions("an engine holds"));
}

/// Counts the updates of all ranks.
struct CountedRule : UpdateRule {
  explicit CountedRule(const MuonOptions& options) : rule(make_update_rule(options)) {}

  std::vector<std::string> state_names() const override { return rule->state_names(); }
  bool needs_whole_parameters() const override { return rule->needs_whole_parameters(); }
  void apply(const Update& update) const override {
    ++calls;
    rule->apply(update);
  }

  std::shared_ptr<const UpdateRule> rule;
  mutable std::atomic<int> calls = 0;
};

TEST_CASE("Muon orthogonalises once a step, as a singular value decomposition does") {
  const bool is_tall = GENERATE(false, true);
  const std::string name = is_tall ? "muon_tall" : "muon_wide";
  const auto rule = std::make_shared<CountedRule>(MuonOptions{
      .momentum = 0.9,
      .weight_decay = 0.2,
      .scaling = is_tall ? MuonOptions::Scaling::original : MuonOptions::Scaling::match_rms_adamw});
  const RankBody body = [&](const Layout& layout, Observed& seen) {
    const Tensor start = expected(name + ".start");
    const Tensor gradients = expected(name + ".gradients");
    Bag model;
    const Tensor weight = model.add("weight", start.to_vector<float>(), start.shape());
    Engine engine(model, Optimizer(rule, 0.1), {.global_batch = 4, .micro_batch = 1}, layout);
    for (int step = 0; step < 3; ++step) {
      for (const MicroBatch micro : engine.micro_batches()) {
        model([&](const Tensor& x) { return (weight * x).sum(); }, gradients[step][micro.index])
            .backward();
      }
      engine.step();
    }
    seen.add(weight);
  };
  run_in({.ranks = 3, .layout = {.stage = 3}}, body);
  CHECK(rule->calls == 3);
  const std::vector<float> end = expected(name + ".end").to_vector<float>();
  check_numbers(everywhere(body), {end.begin(), end.end()}, 1e-5);
}

}  // namespace
}  // namespace lockstep::testing::pretrained_test
