// A program written against release 85f9873. It includes each of that release's headers by its
// path there, and uses it. Never edit it to make it build: mend the library.
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <lockstep/apps/command.hpp>
#include <lockstep/apps/compare.hpp>
#include <lockstep/apps/config.hpp>
#include <lockstep/apps/deepspeed.hpp>
#include <lockstep/apps/keys.hpp>
#include <lockstep/apps/language_modeling.hpp>
#include <lockstep/apps/planning.hpp>
#include <lockstep/apps/trainer.hpp>
#include <lockstep/apps/verify.hpp>
#include <lockstep/apps/version.hpp>
#include <lockstep/autograd/checkpoint.hpp>
#include <lockstep/autograd/grad.hpp>
#include <lockstep/autograd/gradcheck.hpp>
#include <lockstep/autograd/interop.hpp>
#include <lockstep/autograd/op.hpp>
#include <lockstep/autograd/ops/activation.hpp>
#include <lockstep/autograd/ops/arithmetic.hpp>
#include <lockstep/autograd/ops/attention.hpp>
#include <lockstep/autograd/ops/batch_norm.hpp>
#include <lockstep/autograd/ops/compare.hpp>
#include <lockstep/autograd/ops/convolution.hpp>
#include <lockstep/autograd/ops/create.hpp>
#include <lockstep/autograd/ops/dropout.hpp>
#include <lockstep/autograd/ops/embedding.hpp>
#include <lockstep/autograd/ops/indexing.hpp>
#include <lockstep/autograd/ops/linear.hpp>
#include <lockstep/autograd/ops/linear_cross_entropy.hpp>
#include <lockstep/autograd/ops/losses.hpp>
#include <lockstep/autograd/ops/math.hpp>
#include <lockstep/autograd/ops/normalization.hpp>
#include <lockstep/autograd/ops/operand.hpp>
#include <lockstep/autograd/ops/pooling.hpp>
#include <lockstep/autograd/ops/reduction.hpp>
#include <lockstep/autograd/ops/rotary.hpp>
#include <lockstep/autograd/ops/selection.hpp>
#include <lockstep/autograd/ops/shape.hpp>
#include <lockstep/autograd/ops/size2d.hpp>
#include <lockstep/autograd/ops/softmax.hpp>
#include <lockstep/autograd/ops/swiglu.hpp>
#include <lockstep/autograd/tensor.hpp>
#include <lockstep/dist/job.hpp>
#include <lockstep/dist/mpi.hpp>
#include <lockstep/eigen.hpp>
#include <lockstep/lockstep.hpp>
#include <lockstep/nn/chat.hpp>
#include <lockstep/nn/containers.hpp>
#include <lockstep/nn/corpus.hpp>
#include <lockstep/nn/dataset.hpp>
#include <lockstep/nn/fine_tuning.hpp>
#include <lockstep/nn/generate.hpp>
#include <lockstep/nn/hub.hpp>
#include <lockstep/nn/micro_batch.hpp>
#include <lockstep/nn/models/gpt2.hpp>
#include <lockstep/nn/models/language_model.hpp>
#include <lockstep/nn/models/llama.hpp>
#include <lockstep/nn/models/positions.hpp>
#include <lockstep/nn/module.hpp>
#include <lockstep/nn/modules/activation.hpp>
#include <lockstep/nn/modules/batch_norm.hpp>
#include <lockstep/nn/modules/convolution.hpp>
#include <lockstep/nn/modules/dropout.hpp>
#include <lockstep/nn/modules/embedding.hpp>
#include <lockstep/nn/modules/linear.hpp>
#include <lockstep/nn/modules/losses.hpp>
#include <lockstep/nn/modules/normalization.hpp>
#include <lockstep/nn/modules/pooling.hpp>
#include <lockstep/nn/modules/shapes.hpp>
#include <lockstep/nn/modules/softmax.hpp>
#include <lockstep/nn/optimizer.hpp>
#include <lockstep/nn/optimizers/adam.hpp>
#include <lockstep/nn/optimizers/muon.hpp>
#include <lockstep/nn/optimizers/sgd.hpp>
#include <lockstep/nn/parameter.hpp>
#include <lockstep/nn/pretrained.hpp>
#include <lockstep/nn/recompute.hpp>
#include <lockstep/nn/schedule.hpp>
#include <lockstep/nn/shuffle.hpp>
#include <lockstep/nn/text.hpp>
#include <lockstep/nn/token_sequence.hpp>
#include <lockstep/nn/tokenizer.hpp>
#include <lockstep/runtime/device.hpp>
#include <lockstep/runtime/device_info.hpp>
#include <lockstep/runtime/dtype.hpp>
#include <lockstep/runtime/error.hpp>
#include <lockstep/runtime/memory.hpp>
#include <lockstep/runtime/profiler.hpp>
#include <lockstep/runtime/random.hpp>
#include <lockstep/runtime/shape.hpp>
#include <lockstep/runtime/view.hpp>
#include <lockstep/zero/checkpoint.hpp>
#include <lockstep/zero/engine.hpp>
#include <lockstep/zero/gradients.hpp>
#include <lockstep/zero/options.hpp>
#include <lockstep/zero/plan.hpp>

using namespace lockstep;

// Users' own names, which later releases must not take from them.
struct Attention {};
struct Context {};
struct Decoder {};
struct FeedForward {};
struct Rotary {};

namespace {

void expect(bool holds, const char* what) {
  if (!holds) throw Error(std::string("the released API has changed: ") + what);
}

bool is_near(const Tensor& value, double expected) {
  return std::abs(value.item() - expected) < 1e-4;
}

void use_runtime() {
  manual_seed(1);
  const Profiler profiler;
  const Tensor x = tensor({1, 2});
  const View view = x;
  expect(view.data<float>()[1] == 2 && view.shape == Shape{2}, "View");
  expect(element_size(DType::bfloat16) == 2 && default_device() == Device::cpu, "types");
  expect(device_info(Device::cpu).problem.empty() && memory_stats().now.total > 0, "devices");
  expect(!profiler.report().empty() && !describe_mpi().empty() && world_size() == 1, "reports");
}

Tensor cube(const Tensor& x) {
  Op op("cube", {x});
  op.save(x);
  return op.finish(x * x * x,
                   [](Backward& b) { b.set_grad(0, b.grad() * 3 * square(b.saved(0))); });
}

void use_autograd() {
  const Tensor x = tensor({2}).requires_grad_();
  expect(is_near(grad(checkpoint(cube, x).sum(), x), 12), "checkpoint and Op");
  gradcheck([](const std::vector<Tensor>& inputs) { return cube(inputs[0]); }, {x});
  float values[] = {3, 4};
  expect(is_near(norm(from_blob(values, {2})), 5) && as_eigen(x)(0, 0) == 2, "shared memory");

  const Tensor row = tensor({1, -1}, {1, 2});
  const Tensor first = index_tensor({0});
  const Selection best = max(row, 1);
  expect(is_near(best.values, 1) && Operand(1).is_number(), "selection");
  expect(is_near(relu(row).sum(), 1) && is_near(exp(row * 0).sum(), 2), "elementwise ops");
  expect(equal(linear(row, eye(2)), row) && equal(dropout(row, 0), row), "linear");
  expect(equal(embedding(first, row), index_select(row, 0, first)), "indexing");
  expect(is_near(softmax(row, 1).sum(), 1) && allclose(swiglu(row, row), silu(row) * row),
         "softmax");
  expect(allclose(linear_cross_entropy(row, eye(2), first), cross_entropy(row, first)), "losses");
  expect(allclose(layer_norm(row, {2}), batch_norm(row, zeros({2}), ones({2}))), "norms");

  const Tensor image = cat({row, row}).reshape({1, 1, 2, 2});
  expect(is_near(conv2d(image, image), 4) && is_near(max_pool2d(image, Size2d(2)), 1), "images");
  expect(equal(rotary_embedding(image, zeros({1})), image), "rotary_embedding");
  expect(allclose(scaled_dot_product_attention(image, image, image, {{}, 0, true}), image),
         "attention");
}

void use_modules() {
  Sequential model;
  model.add<Conv2d>(1, 2, 1);
  model.add<BatchNorm2d>(2);
  model.add<MaxPool2d>(2);
  model.add<Flatten>();
  model.add<LayerNorm>(2);
  model.add<ReLU>();
  model.add<Dropout>(0.1);
  model.add<Linear>(2, 3);
  model.add<LogSoftmax>(1);
  NLLLoss()(model(randn({2, 1, 2, 2})), index_tensor({0, 2})).backward();
  SGD(model.parameters(), {.lr = 0.1}).step();
  Muon(hidden_matrices(model)).step();

  Embedding table(3, 2);
  initialize(table.weight, Init::constant(1));
  expect(is_near(table(index_tensor({2})).sum(), 2), "Embedding");
  expect(apply_recompute(model, {.blocks = 2}) == 2, "apply_recompute");
  expect(linear_schedule({.steps = 10, .warmup = 2})(1) == 0.5, "schedules");
}

// A model of the user's own, on the released base class.
class Bigrams : public LanguageModel {
 public:
  int64_t context() const override { return 8; }

 protected:
  Tensor features(const Tensor& tokens, const Positions& positions) override {
    const Tensor x = table_(tokens).unsqueeze(1);
    return causal_attention(x, x, x, positions, 0);
  }
  Tensor head_weight() const override { return table_.weight; }

 private:
  Embedding& table_ = register_module<Embedding>("table", 257, 4);
};

void use_text(const std::string& folder) {
  std::ofstream(folder + "/text.txt") << "to be, or not to be, that is the question";
  const std::shared_ptr<Tokenizer> tokenizer = byte_tokenizer();
  const Corpus corpus = read_corpus({folder + "/text.txt"}, *tokenizer);
  const TokenSequence& tokens = corpus.sequence;
  expect(tokens.size() == std::ssize(read_text(folder + "/text.txt")), "read_corpus");
  const Document chat = encode_chat(*tokenizer, chat_format(*tokenizer, "zephyr"),
                                    {{"user", "hi"}, {"assistant", "yo"}});
  expect(pack_documents({chat}, {.context = 64}).targets == 3, "chats");
  expect(shuffled_indices(MicroBatch{.size = 2}, 5).size() == 2, "shuffled_indices");

  Llama model({.layers = 1, .heads = 2, .width = 8, .context = 8, .vocab = 257});
  apply_lora(model, {.rank = 1});
  const auto data = training_windows(tokens, {.context = 8});
  const auto train = [&](const MicroBatch& micro) {
    const TokenBatch batch = data->load(micro.first_sample, micro.size);
    model(batch.inputs, batch.targets).backward();
  };
  const Optimizer optimizer = AdamW({.lr = 0.01});
  const Recipe recipe{.global_batch = 2, .micro_batch = 1};
  expect(plan_memory({model, optimizer, recipe, train}).peak_tensor_bytes > 0, "plan_memory");
  {
    Engine engine(model, optimizer, recipe, Layout{3, Offload::cpu});
    for (const MicroBatch micro : engine.micro_batches()) train(micro);
    expect(gradient_norms(engine).size() == 14 && engine.step().skipped.empty(), "Engine");
    Checkpoints checkpoints(folder + "/checkpoints", engine);
    checkpoints.save(1);
    checkpoints.wait();
    expect(checkpoints.load().value_or(LoadedCheckpoint{}).step == 1, "Checkpoints");
  }

  save_pretrained(model, folder + "/llama", {.tokenizer = tokenizer.get()});
  const auto loaded = load_pretrained(find_model(folder + "/llama"));
  const auto* llama = dynamic_cast<const Llama*>(loaded.get());
  expect(llama != nullptr && llama->options().kv_heads == 2, "a llama folder gives a Llama");
  expect(load_tokenizer(folder + "/llama")->vocab_size() == 257, "load_tokenizer");
  GPT2 gpt2({.layers = 1, .heads = 1, .width = 4, .context = 8, .vocab = 257});
  expect(shape_of(gpt2).type == "gpt2", "shape_of");
  Bigrams own;
  expect(generate(own, {1, 2}, {.max_new_tokens = 3}).size() == 3, "generate");
}

void use_apps(const std::string& folder) {
  std::ofstream(folder + "/run.yaml")
      << "steps: 2\nmodel: {layers: 1, heads: 1, width: 8, context: 4}\n"
         "data: {train: text.txt, tokenizer: chars, validation: 0}\nbatch: {global: 2}\n";
  Config config(folder + "/run.yaml");
  expect(apply_deepspeed(config, 1).empty() && !config_keys().empty(), "Config");
  expect(!plan_report(config, language_modeling_task).empty(), "plan_report");
  for (const char* run : {"/one", "/two"}) {
    run_training(config, language_modeling_task, {.out = folder + run});
  }
  expect(Comparison({folder + "/one", folder + "/two"}).agree(), "Comparison");
  expect(verify(folder + "/run.yaml", {}, language_modeling_task, {.steps = 2}).passed(), "verify");
  expect(!build_id().empty() && version()[0] != 0, "version");
  std::string program = "lockstep";
  std::string option = "--version";
  char* arguments[] = {program.data(), option.data(), nullptr};
  expect(run_command(2, arguments) == 0, "run_command");
}

}  // namespace

// It writes in the new folder that its argument names.
int main(int argc, char** argv) {
  try {
    expect(argc == 2 && std::filesystem::create_directory(argv[1]), "give a new folder");
    use_runtime();
    use_autograd();
    use_modules();
    use_text(argv[1]);
    use_apps(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
