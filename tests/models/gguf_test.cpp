// What GGUF files hold. scripts/check_gguf.py runs them in llama.cpp.
#include "lockstep/models/gguf.hpp"

#include <cstring>
#include <map>

#include "lockstep/autograd/ops/linear.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "lockstep/nn/fine_tuning.hpp"
#include "models/formats/token_tables.hpp"
#include "models/gguf/save.hpp"
#include "runtime/fail.hpp"
#include "runtime/half.hpp"
#include "runtime/io/file.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/family_fixtures.hpp"
#include "tests/support/tensors.hpp"

namespace lockstep::testing::gguf_test {
namespace {

/// A reader written from the format's specification. Values become text.
class ReadGguf {
 public:
  explicit ReadGguf(const std::filesystem::path& path) : bytes_(read_whole_file(path)) {
    REQUIRE(bytes_.starts_with(std::string("GGUF\3\0\0\0", 8)));
    const auto tensors = take<uint64_t>();
    for (auto left = take<uint64_t>(); left > 0; --left) {
      const std::string key = take_text();
      REQUIRE(!keys.contains(key));
      take_value(take<uint32_t>(), keys[key]);
    }
    for (uint64_t i = 0; i < tensors; ++i) {
      Entry& entry = entries[take_text()];
      for (auto axes = take<uint32_t>(); axes > 0; --axes) entry.shape.insert(0, take<int64_t>());
      entry.type = take<uint32_t>();
      entry.offset = take<uint64_t>();
      REQUIRE(entry.offset % 32 == 0);
    }
    data_ = (at_ + 31) / 32 * 32;
  }

  const std::string& operator[](const std::string& key) const { return keys.at(key).at(0); }

  Tensor values(const std::string& name) {
    const Entry& entry = entries.at(name);
    at_ = data_ + entry.offset;
    std::vector<float> all(entry.shape.numel());
    float scale = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      if (entry.type == 0) all[i] = take<float>();
      if (entry.type == 1) all[i] = static_cast<float>(take<Float16>());
      if (entry.type == 30) all[i] = static_cast<float>(take<BFloat16>());
      if (entry.type == 8 && i % 32 == 0) scale = static_cast<float>(take<Float16>());
      if (entry.type == 8) all[i] = scale * static_cast<float>(take<int8_t>());
    }
    return tensor(all, entry.shape);
  }

  struct Entry {
    Shape shape;
    uint32_t type = 0;
    uint64_t offset = 0;
  };
  std::map<std::string, std::vector<std::string>> keys;
  std::map<std::string, Entry> entries;

 private:
  template <class T>
  T take() {
    T value;
    bytes_.at(at_ + sizeof value - 1);
    std::memcpy(&value, &bytes_[at_], sizeof value);
    at_ += sizeof value;
    return value;
  }
  std::string take_text() {
    const auto size = take<uint64_t>();
    at_ += size;
    return bytes_.substr(at_ - size, size);
  }
  void take_value(uint32_t type, std::vector<std::string>& items) {
    if (type == 4 || type == 5) items.push_back(std::to_string(take<int32_t>()));
    if (type == 6) items.push_back(fmt::format("{}", take<float>()));
    if (type == 7) items.emplace_back(take<bool>() ? "true" : "false");
    if (type == 8) items.push_back(take_text());
    if (type != 9) return;
    const auto of_items = take<uint32_t>();
    for (auto left = take<uint64_t>(); left > 0; --left) take_value(of_items, items);
  }

  std::string bytes_;
  size_t at_ = 8;
  size_t data_ = 0;
};

struct Exporting : ScratchDir {
  Tensor parameter(const std::string& name) const {
    const std::vector<NamedTensor> all = model.named_parameters();
    return std::ranges::find(all, name, &NamedTensor::name)->tensor;
  }
  /// In each head of 8 rows, rows 2j and 2j + 1 are j and j + 4.
  static Tensor paired(const Tensor& matrix) {
    return matrix.view({-1, 2, 4, matrix.size(1)}).transpose(1, 2).reshape(matrix.shape());
  }

  Llama model{{.layers = 1,
               .heads = 4,
               .kv_heads = 2,
               .width = 32,
               .ff_width = 40,
               .context = 16,
               .vocab = 260,
               .tie_embeddings = true}};
  const std::filesystem::path file = path() / "model.gguf";
};

TEST_CASE_METHOD(Exporting, "a Llama's tensors have llama.cpp's names, order of rows and types") {
  const auto [type, code, error] =
      GENERATE(table<GgufType, uint32_t, double>({{GgufType::fp32, 0, 0},
                                                  {GgufType::fp16, 1, 5e-5},
                                                  {GgufType::bf16, 30, 3e-4},
                                                  {GgufType::q8_0, 8, 5e-4}}));
  save_gguf(model, *byte_tokenizer(), file, type);
  ReadGguf read(file);
  CHECK(read["general.architecture"] == "llama");
  CHECK(read["llama.attention.head_count_kv"] == "2");
  CHECK(read.entries.size() == 11);  // a tied head is left out
  CHECK(read.entries.at("blk.0.attn_q.weight").type == code);
  CHECK(read.entries.at("blk.0.attn_norm.weight").type == 0);
  CHECK(read.entries.at("blk.0.ffn_down.weight").type == (type == GgufType::q8_0 ? 1 : code));
  check_close(read.values("blk.0.attn_k.weight"),
              paired(parameter("layers.0.self_attn.k_proj.weight")), {0, error});
  check_close(read.values("blk.0.attn_v.weight"), parameter("layers.0.self_attn.v_proj.weight"),
              {0, error});
  check_close(read.values("output_norm.weight"), parameter("norm.weight"), {0, 0});
}

TEST_CASE_METHOD(Exporting, "a file has the tokens, the template and the stops") {
  add_stop_tokens(model, {10, 256});
  save_gguf(model, *byte_tokenizer(), file);
  const ReadGguf read(file);
  const std::vector<std::string>& tokens = read.keys.at("tokenizer.ggml.tokens");
  REQUIRE(tokens.size() == 260);
  CHECK(tokens[' '] == "\u0120");
  CHECK(tokens[256] == "<|endoftext|>");
  CHECK(read.keys.at("tokenizer.ggml.token_type")[256] == "3");
  CHECK(read.keys.at("tokenizer.ggml.token_type")[257] == "5");
  CHECK(read["tokenizer.ggml.eos_token_id"] == "256");
  CHECK(read["tokenizer.ggml.eot_token_id"] == "10");
  CHECK(read["tokenizer.ggml.add_bos_token"] == "false");
  CHECK(read["tokenizer.chat_template"] == byte_tokenizer()->chat_template().source);
}

TEST_CASE_METHOD(Exporting, "an adapter's factors are the difference to the merged file") {
  save_gguf(model, *byte_tokenizer(), path() / "base.gguf");
  apply_lora(model, {.rank = 2, .alpha = 6, .targets = {"q_proj"}});
  initialize(parameter("layers.0.self_attn.q_proj.lora_B.weight"), Init::normal(0, 1));
  save_gguf(model, *byte_tokenizer(), file);
  save_gguf_adapter(model, AdapterContents(model), path() / "adapter.gguf", GgufType::fp32);
  ReadGguf adapter(path() / "adapter.gguf");
  CHECK(adapter["adapter.lora.alpha"] == "6");
  CHECK(adapter.entries.size() == 2);
  const std::string name = "blk.0.attn_q.weight";
  const Tensor change = matmul(adapter.values(name + ".lora_b"), adapter.values(name + ".lora_a"));
  check_close(ReadGguf(path() / "base.gguf").values(name).add_(change, 3),
              ReadGguf(file).values(name), {1e-5, 1e-5});

  parameter("norm.weight").requires_grad_();
  CHECK_THROWS_WITH(save_gguf_adapter(model, AdapterContents(model), file, GgufType::fp32),
                    mentions("norm.weight"));
}

TEST_CASE_METHOD(Exporting, "every family is written whole") {
  const std::string type =
      GENERATE("gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "granitemoehybrid",
               "ministral", "mistral", "mixtral", "olmo", "olmo2", "olmo3", "olmoe", "phi3",
               "qwen2", "qwen3", "qwen3_5_text", "smollm3");
  CAPTURE(type);
  const auto other = model_from_shape({.type = type,
                                       .layers = 4,
                                       .heads = 2,
                                       .width = 16,
                                       .ff_width = 8,
                                       .context = 16,
                                       .vocab = 257,
                                       .tie_embeddings = true});
  save_gguf(*other, *byte_tokenizer(), file);
  int64_t missing = 0;
  for (const Tensor& each : other->parameters()) missing += each.numel();
  const ReadGguf read(file);
  for (const auto& [name, entry] : read.entries)
    missing -= name == "output.weight" ? 0 : entry.shape.numel();
  CHECK(missing == 0);
  CHECK(read[read["general.architecture"] + ".block_count"] == "4");
}

TEST_CASE_METHOD(Exporting, "a file that takes the name during an export is kept") {
  file_hook() = [&](FileChange change, const std::string&) {
    if (change == FileChange::sync) write("model.gguf", "mine");
    return 0;
  };
  CHECK_THROWS_WITH(save_gguf(model, *byte_tokenizer(), file), mentions("left alone"));
  file_hook() = {};
  CHECK(read_whole_file(file) == "mine");
  CHECK_FALSE(std::filesystem::exists(path() / "model.gguf.partial"));
}

TEST_CASE_METHOD(Exporting, "what llama.cpp cannot run is refused by name, and leaves no file") {
  CHECK_THROWS_WITH(save_gguf(model, *char_tokenizer({"abc"}), file), mentions("chars"));
  CHECK_THROWS_WITH(save_gguf(model, *absent_tokenizer(260), file), mentions("needs a tokenizer"));
  CHECK_THROWS_WITH(
      save_gguf(model, *load_tokenizer(source_dir() / "tests/fixtures/tokenizers/inverted"), file),
      mentions("llama.cpp has none"));
  CHECK_THROWS_WITH(save_gguf(*load_pretrained(family_fixture("gemma2")), *byte_tokenizer(), file),
                    mentions("gemma2 with tie_word_embeddings"));
  initialize(parameter("layers.0.mlp.up_proj.weight"), Init::constant(1e5));
  CHECK_THROWS_WITH(save_gguf(model, *byte_tokenizer(), file, GgufType::fp16), mentions("ffn_up"));
  CHECK(std::filesystem::is_empty(path()));
}

}  // namespace
}  // namespace lockstep::testing::gguf_test
