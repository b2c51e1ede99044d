#include "lockstep/apps/deepspeed.hpp"

#include <random>

#include "lockstep/apps/trainer.hpp"
#include "tests/apps/resuming.hpp"
#include "tests/zero/known_gpt2.hpp"

namespace lockstep::testing::deepspeed_test {
namespace {

using Words = std::vector<std::string>;

struct Translated {
  Config config;
  std::string report;

  Translated(const std::string& text, const Words& overrides = {}, int ranks = 1) {
    const ScratchDir folder;
    folder.write("ds.json", text);
    config = Config(folder.write("run.yaml", "deepspeed: ds.json\n"), overrides);
    report = apply_deepspeed(config, ranks);
  }

  /// `expected` is KEY=VALUE pairs between spaces.
  void check(const std::string& expected) const {
    INFO(report);
    std::istringstream pairs(expected);
    Config other = config;
    for (std::string pair; pairs >> pair;) {
      const std::string key = pair.substr(0, pair.find('='));
      other.set(key, pair.substr(key.size() + 1));
      CAPTURE(key);
      CHECK(config.items(key) == other.items(key));
    }
  }
};

Task known_task(Config&) {
  const auto model = std::make_shared<GPT2>(kSmall);
  set_known_weights(*model);
  return {.model = model, .loss = [model](const MicroBatch& micro) {
            const Samples samples = samples_of(micro.first_sample / kBatch,
                                               micro.first_sample % kBatch, micro.size, false);
            micro.set_weight(samples.target_count);
            return (*model)(samples.tokens, samples.targets);
          }};
}

TEST_CASE("from one config file, Lockstep follows DeepSpeed for 50 steps") {
  const std::string name =
      GENERATE("warmup_lr", "warmup_decay_lr", "warmup_cosine_lr", "one_cycle", "sgd");
  const ScratchDir folder;
  Config config;
  config.set("deepspeed", source_dir() / "tests/fixtures/deepspeed" / (name + ".json"));
  config.set("steps", "50");
  config.set("checkpoint", "none");
  config.set("threads", "1");
  lockstep::run_training(config, known_task, {.out = folder.path() / "run"});

  const auto losses = fixture_row<double>("deepspeed_training.txt", name + "_losses");
  const auto rates = fixture_row<double>("deepspeed_training.txt", name + "_rates");
  std::istringstream metrics(read_whole_file(folder.path() / "run/metrics.jsonl"));
  size_t step = 0;
  for (std::string line; std::getline(metrics, line); ++step) {
    CAPTURE(name, step);
    const auto record = nlohmann::json::parse(line);
    CHECK(std::abs(record.at("loss").get<double>() - losses.at(step)) < 1e-4);
    CHECK(std::abs(record.at("lr").get<double>() - rates.at(step)) < 1e-14);
  }
  CHECK(step == 50);
  CHECK(losses.back() < losses.front() - 0.3);
}

TEST_CASE("the batch follows DeepSpeed's rule, beneath the YAML file") {
  const std::string global = "train_batch_size: 48\n";
  const std::string micro = "train_micro_batch_size_per_gpu: 4\n";
  const std::string steps = "gradient_accumulation_steps: 3\n";
  Translated(global, {}, 2).check("batch.global=48 batch.micro=24");
  Translated(micro, {}, 2).check("batch.global=8 batch.micro=4");
  Translated(global + micro, {}, 5).check("batch.global=48 batch.micro=4 deepspeed_ranks=auto");
  Translated(global + steps, {}, 2).check("batch.global=48 batch.micro=8");
  Translated(micro + steps, {}, 2).check("batch.global=24 batch.micro=4 deepspeed_ranks=2");
  Translated(micro + steps, {"deepspeed_ranks=8"}, 2).check("batch.global=96 batch.micro=4");
  Translated(global + micro + steps, {}, 4).check("batch.global=48 batch.micro=4");
  Translated(global + micro + steps, {}, 0).check("deepspeed_ranks=4");
  Translated(steps, {}, 2).check("batch.global=12 batch.micro=2");
  Translated(steps, {}, 5).check("batch.global=15 batch.micro=1");
  Translated(steps, {"batch.micro=5"}, 2).check("batch.global=30 batch.micro=5");
  Translated(micro + steps, {"batch.global=8"}, 2).check("batch.global=8 batch.micro=4");
  Translated("train_batch_size: auto\n", {"batch.global=7"}, 2)
      .check("batch.global=7 batch.micro=auto");
  CHECK_THROWS_WITH(Translated(global + micro + steps, {}, 2),
                    mentions("ds.json:1") && mentions("deepspeed_ranks=4"));
  CHECK_THROWS_WITH(Translated(global + steps, {}, 5), mentions("does not split"));
}

TEST_CASE("keys become Lockstep's") {
  const std::string sixteen =
      R"({"fp16": {"enabled": "auto", "initial_scale_power": 10, "loss_scale_window": 50,
      "min_loss_scale": 4, "consecutive_hysteresis": true}, "communication_data_type": "fp16"})";
  Translated(sixteen).check("precision=fp32 loss_scale.initial=65536 reduce_dtype=fp16");
  Translated(sixteen, {"precision=fp16"})
      .check(
          "loss_scale.initial=1024 loss_scale.growth_interval=50 loss_scale.minimum=4 "
          "loss_scale.hysteresis=2 loss_scale.consecutive_hysteresis=true");
  Translated("fp16: {enabled: true, loss_scale: 128}")
      .check("precision=fp16 loss_scale.initial=128 loss_scale.growth_interval=0");
  Translated(R"(bfloat16: {enabled: "true"})")
      .check("precision=bf16 optimizer.clip=1 optimizer.decay_all=false");
  Translated("gradient_clipping: 2", {"optimizer.clip=0"}).check("optimizer.clip=0");
  Translated("optimizer: {type: 'Adam', params: {max_grad_norm: 3, betas: ['auto', 0.5]}}")
      .check("optimizer.clip=3 optimizer.betas=[0.9,0.5]");
  Translated("tensorboard: {enabled: true, job_name: 'a'}").check("log.tensorboard=true");
  Translated("zero_optimization: true").check("zero.stage=1");
  Translated("zero_optimization: {stage: 2, cpu_offload: true, cpu_offload_param: true}")
      .check("zero.offload_optimizer=cpu zero.offload_params=none");
  const std::string nvme =
      R"(zero_optimization: {stage: 3, offload_optimizer: {device: "nvme", nvme_path: "/no/such"},
      offload_param: {device: "nvme", nvme_path: "/tmp"}})";
  Translated(nvme).check(
      "zero.offload_optimizer=disk zero.offload_params=disk zero.offload_dir=/tmp");
  Translated(nvme, {"zero.stage=2"}).check("zero.offload_optimizer=cpu zero.offload_params=none");
  Translated(R"(optimizer: {type: "AdamW", params: {lr: "auto", eps: 1e-6}}
      scheduler: {type: "WarmupDecayLR", params: {warmup_max_lr: "auto", warmup_num_steps: "auto"}})",
             {"optimizer.lr=0.25", "schedule.warmup=3"})
      .check(
          "optimizer.lr=0.25 optimizer.eps=1e-6 schedule.warmup=3 schedule.type=warmup_decay_lr");
  Translated(R"(optimizer: {type: "Lamb", params: {lr: 5}}, scheduler: {type: "StepLR"})",
             {"optimizer=sgd", "schedule=cosine"})
      .check("optimizer.type=sgd optimizer.lr=1e-3 schedule.type=cosine");
}

TEST_CASE("each further optimizer is translated, with DeepSpeed's defaults") {
  Translated(
      R"(optimizer: {type: "Lamb", params: {lr: 0.5, bias_correction: false, max_coeff: 0.3}})")
      .check(
          "optimizer.type=lamb optimizer.lr=0.5 optimizer.bias_correction=false "
          "optimizer.trust_ratio=[0.01,0.3]");
  Translated(R"(optimizer: {type: "Lion", params: {weight_decay: 0.1}})")
      .check("optimizer.type=lion optimizer.betas=[0.9,0.999] optimizer.weight_decay=0.1");
  Translated(R"(optimizer: {type: "Adagrad"})").check("optimizer.type=adagrad optimizer.lr=0.01");
  Translated(R"(optimizer: {type: "Adafactor"})")
      .check("optimizer.type=adafactor optimizer.lr=0.01");
  Translated(R"(optimizer: {type: "RMSprop", params: {alpha: 0.9, centered: true}})")
      .check("optimizer.type=rmsprop optimizer.alpha=0.9 optimizer.centered=true");
  CHECK_THROWS_WITH(Translated(R"(optimizer: {type: "Adagrad", params: {lr_decay: 0.1}})"),
                    mentions("lr_decay") && mentions("does not support"));
}

TEST_CASE("the report accounts for every key") {
  const Translated file(
      R"({"train_batch_size": 8, "gradient_accumulation_steps": 2, "gradient_cliping": 3,
      "bf16": {"enabled": true}, "steps_per_print": 5, "wandb": {"enabled": true},
      "activation_checkpointing": {"partition_activations": true}, "optimizer": {"type": "AdamW", "params": {"lr": 1, "eps": "auto"}},
      "zero_optimization": {"stage": 2, "overlap_comm": true, "offload_param": {"device": "cpu"}}})",
      {"optimizer.lr=2"});
  for (const char* part :
       {"train_batch_size -> batch.global: 8", "gradient_clipping (absent) -> optimizer.clip: 1.0",
        "gradient_cliping is ignored", "Did you mean gradient_clipping?",
        "zero_optimization.overlap_comm", "steps_per_print", "wandb", "recompute: blocks",
        "offload_param.device is ignored below stage 3", "optimizer.params.lr is overridden",
        "auto: optimizer.params.eps", "accumulate in fp32", "target tokens"}) {
    CHECK_THAT(file.report, mentions(part));
  }
  CHECK_THAT(
      Translated(
          "optimizer: {type: 'Adam', params: {lr: 5e-5}}, scheduler: {type: 'WarmupDecayLR'}")
          .report,
      mentions("warmup_max_lr (absent) -> optimizer.lr: 0.001 instead"));
}

TEST_CASE("a file is Hjson") {
  const std::string text = GENERATE(
      "\xEF\xBB\xBF{\r\n\t\"train_batch_size\" : 2e1 ,\r\n\t\"bf16\": {\"enabled\": "
      "true,},\r\n}\r\n",
      "/* a\n{ */ train_batch_size: 20 # b\nbf16:\n{enabled: true// c\n}",
      "{'train_batch_size': 20.0, \"_c\": \"http://a # \\\" \\ud83d\\ude00\", \"\\u0062f16\": "
      "{'enabled': 1}}",
      "note: a, b } c\nmore: '''\n x: {\n'''\nlist: [1\n[], {}\n]\ntrain_batch_size: 20, bf16: "
      "{enabled: true}");
  Translated(text).check("batch.global=20 precision=bf16");
}

TEST_CASE("what is wrong or missing is refused by name and line") {
  const std::pair<std::string, Words> cases[] = {
      {"", {"empty"}},
      {"[1]", {"holds a list"}},
      {"{\n\"a\": 1,\n\"a\": 2}", {"ds.json:3", "duplicate key 'a'", "line 2"}},
      {"{\n\"fp16\": {\"enabled\": true\n}", {"the } that closes line 1"}},
      {"{\"a\": 1}\n}", {"ds.json:2", "follows the closing brace"}},
      {"{\n\"a\" 1}", {"ds.json:2", "colon"}},
      {"{\u201Ctrain_batch_size\u201D: 1}", {"curly quotes"}},
      {"a: " + std::string(100000, '['), {"nested more than"}},
      {std::string(2 << 20, ' '), {"ds.json"}},
      {"fp16: {\nenabled: False,\n}", {"ds.json:2", "fp16.enabled", "lower case"}},
      {"fp16: {enbled: true}", {"Did you mean enabled?"}},
      {"fp16: true", {"fp16", "block"}},
      {"fp16: {enabled: true}, bf16: {enabled: true}", {"only one"}},
      {"train_batch_size: 0.5", {"train_batch_size", "integer"}},
      {"gradient_clipping: -1", {"ds.json:1", "gradient_clipping"}},
      {"zero_optimization: {stage: 4}", {"zero_optimization.stage", "0 to 3"}},
      {"zero_optimization: {zero_quantized_gradients: true}",
       {"zero_quantized_gradients", "does not support"}},
      {"\noptimizer: {type: 'OneBitAdam'}", {"ds.json:2", "OneBitAdam", "does not support"}},
      {"optimizer: {type: 'Adam', params: {amsgrad: true}}", {"amsgrad"}},
      {"optimizer: {type: 'Adam', params: {weight_decya: 1}}", {"Did you mean weight_decay?"}},
      {"gradient_clipping: 2, optimizer: {type: 'Adam', params: {max_grad_norm: 1}}",
       {"max_grad_norm is 1", "gradient_clipping is 2"}},
      {"{\n\"steps_per_print\": Infinity, \"gradient_clipping\": 2\n}",
       {"ds.json:2", "'Infinity'"}},
      {"scheduler: {type: 'CosineAnnealingLR'}", {"CosineAnnealingLR", "schedule.type"}},
      {"scheduler: {type: 'OneCycle'}", {"cycle_min_lr"}},
      {"amp: {enabled: true}", {"amp", "bf16"}},
      {"compression_training: {a: {b: {enabled: true}}}", {"compression_training"}},
      {"gradient_allreduce_op: sum", {"gradient_allreduce_op"}},
      {"{\"model_type\": \"gpt2\"}", {"none of DeepSpeed's keys"}},
  };
  for (const auto& [text, parts] : cases) {
    CAPTURE(text.substr(0, 100));
    CHECK_THROWS_AS(Translated(text), InputError);
    for (const std::string& part : parts) CHECK_THROWS_WITH(Translated(text), mentions(part));
  }
}

TEST_CASE("a damaged file is read or refused as bad input") {
  std::mt19937 random(1);
  const std::string signs = "{}[]:,\"'\\/*#\n 0-";
  for (const auto& file :
       std::filesystem::directory_iterator(source_dir() / "tests/fixtures/deepspeed")) {
    for (int trial = 0; trial < 100; ++trial) {
      std::string text = read_whole_file(file.path());
      text[random() % text.size()] = signs[random() % signs.size()];
      text.erase(random() % text.size(), trial % 4 == 0 ? text.size() : 1);
      CAPTURE(text);
      std::string outcome;
      try {
        outcome = Translated(text).report;
      } catch (const InputError& error) {
        outcome = error.what();
      }
      CHECK_THAT(outcome, mentions("ds.json"));
    }
  }
}

TEST_CASE("a run keeps its batch, loss scale and schedule when it resumes on other ranks") {
  const Workspace space;
  space.write("base.yaml",
              "steps: 14\ndeepspeed: ds.json\nmodel: {layers: 1, heads: 2, width: 16, context: "
              "8}\ndata: {train: text.txt}\n");
  space.write("ds.json", R"({"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2,
      "fp16": {"enabled": true, "initial_scale_power": 20, "hysteresis": 3}, "communication_data_type": "fp16",
      "scheduler": {"type": "OneCycle", "params": {"cycle_min_lr": 0.001, "cycle_max_lr": 0.01, "cycle_first_step_size": 5}}})");
  train(space, "--out whole");
  const Words whole = results_of(space, "whole");
  CHECK_THAT(whole.at(3), mentions("skipped") && mentions("\"lr\":0.001,"));
  CHECK_THAT(whole.at(13), !mentions("skipped"));

  train(space, "--out parts --stop-after 1");
  train(space, "--out parts --resume --stop-after 9" + ranks_option(2));
  train(space, "--out parts --resume");
  CHECK(results_of(space, "parts") == whole);

  const auto planned = nlohmann::json::parse(space.run("plan base.yaml --ranks 3 --json").out);
  CHECK(planned.at("config").at("batch").at("global").get<int>() == 12);

  space.write("ds.json",
              R"({"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 4})");
  CHECK_THAT(train(space, "--out parts --resume", 2).err, mentions("batch.global: was 4, is 8"));
  REQUIRE(space.run("train whole/config.yaml --out again").status == 0);
  CHECK(results_of(space, "again") == whole);
}

}  // namespace
}  // namespace lockstep::testing::deepspeed_test
