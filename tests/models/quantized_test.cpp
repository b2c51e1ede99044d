// Quantized weights against bitsandbytes. scripts/fixtures/quantized.py writes the folders.
#include "lockstep/models/pretrained.hpp"
#include "lockstep/nn/quantize.hpp"
#include "models/formats/bitsandbytes.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cpu_variants.hpp"
#include "tests/support/paths.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::quantized_test {
namespace {

std::string fixture(const std::string& name) {
  return source_dir() / "tests/fixtures/quantized" / name;
}

void check_weights(const LanguageModel& model, const std::string& variant, Tolerance tolerance) {
  const safetensors::Reader expected(fixture("expected.safetensors"));
  int checked = 0;
  for (const auto& [name, weight] : model.named_parameters()) {
    const safetensors::Entry* entry = expected.find(variant + "/" + name);
    if (entry == nullptr) continue;
    std::vector<float> values(weight.numel());
    expected.read_floats(*entry, 0, weight.numel(), values.data());
    INFO(name);
    check_close(weight, values, tolerance);
    ++checked;
  }
  CHECK(checked == 7);
}

TEST_CASE("nf4 has the values of bitsandbytes, bit for bit") {
  for_each_vector_target([] {
    const auto model = load_pretrained(fixture("plain"));
    model->requires_grad_(false);
    CHECK(quantize(*model, Quantization::nf4) == 7);
    check_weights(*model, "nf4", {0, 0});
  });
}

TEST_CASE("folders that bitsandbytes has quantized load") {
  const std::string variant = GENERATE("nf4", "nf4_double", "int8");
  CAPTURE(variant);
  const auto model = load_pretrained(fixture(variant));
  check_weights(*model, variant, {variant == "nf4" ? 0 : 1e-6, 0});
  CHECK(came_in_nf4(*model) == (variant != "int8"));

  const ScratchDir exported;
  save_pretrained(*model, exported.path());
  CHECK_THAT(read_whole_file(exported.path() / "config.json"),
             !mentions("nf4") && !mentions("quant"));
}

TEST_CASE("an nf4 folder keeps its values in nf4, and the layers that it has spared") {
  const auto model = load_pretrained(fixture("nf4_double"));
  const std::string before = content_hash(*model);
  model->requires_grad_(false);
  CHECK(quantize_like_source(*model, Quantization::nf4) == 6);
  CHECK(quantization_of(*model) == Quantization::nf4);
  CHECK(content_hash(*model) == before);
}

TEST_CASE("each kind of layer computes in nf4 what its rounded weights compute") {
  const std::string family =
      GENERATE("pretrained/gpt2", "families/mixtral", "families/qwen3_5_text");
  CAPTURE(family);
  const auto results = [&](bool expands_first) {
    const auto model = load_pretrained(source_dir() / "tests/fixtures" / family);
    model->requires_grad_(false);
    const Tensor embedding = model->parameters().front().requires_grad_();
    REQUIRE(quantize(*model, Quantization::nf4) > 0);
    if (expands_first) dequantize(*model);
    const Tensor tokens = index_tensor({1, 5, 2, 7, 9, 4}, {1, 6});
    (*model)(tokens, tokens).backward();
    return embedding.grad();
  };
  CHECK(same_bits(results(false), results(true)));
}

}  // namespace
}  // namespace lockstep::testing::quantized_test
