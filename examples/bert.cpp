// Fine-tunes BERT to tell two classes of text apart. The model is written here, and its published
// weights are loaded by name. `--data` is a file with 0 or 1, a tab and a text on each line;
// without it, the texts are made-up reviews. Its twin in PyTorch is bench/peer/bert.py.
#include <sstream>

#include "record.hpp"

using namespace lockstep;

/// The sizes in a config.json.
struct BertConfig {
  std::string text;
  double dropout;

  int64_t operator[](const std::string& key) const {
    const size_t colon = text.find(':', text.find('"' + key + '"'));
    if (colon == std::string::npos) throw InputError("--model is no BERT: it has no " + key);
    return std::atoll(text.c_str() + colon + 1);
  }
};

constexpr LayerNormOptions kBertNorm{.eps = 1e-12};

struct BertLayer : Module<BertLayer> {
  const int64_t width, inner, heads;
  const double p;
  Linear& query = register_module<Linear>("query", width, width);
  Linear& key = register_module<Linear>("key", width, width);
  Linear& value = register_module<Linear>("value", width, width);
  Linear& mix = register_module<Linear>("mix", width, width);
  LayerNorm& mix_norm = register_module<LayerNorm>("mix_norm", width, kBertNorm);
  Linear& up = register_module<Linear>("up", width, inner);
  Linear& down = register_module<Linear>("down", inner, width);
  LayerNorm& down_norm = register_module<LayerNorm>("down_norm", width, kBertNorm);

  explicit BertLayer(const BertConfig& config)
      : width(config["hidden_size"]),
        inner(config["intermediate_size"]),
        heads(config["num_attention_heads"]),
        p(config.dropout) {}

  Tensor forward(const Tensor& x, const Tensor& is_text) {
    const auto by_head = [&](Linear& layer) {
      return layer(x).view({x.size(0), x.size(1), heads, -1}).transpose(1, 2);
    };
    const Tensor q = by_head(query), k = by_head(key), v = by_head(value);
    const Tensor seen = scaled_dot_product_attention(
        q, k, v, {.attn_mask = is_text, .dropout_p = is_training() ? p : 0});
    const Tensor y = mix_norm(x + dropout(mix(seen.transpose(1, 2).flatten(2)), p, is_training()));
    return down_norm(y + dropout(down(gelu(up(y))), p, is_training()));
  }
};

struct BertClassifier : Module<BertClassifier> {
  const BertConfig config;
  const int64_t width = config["hidden_size"];
  Embedding& words = register_module<Embedding>("word_embeddings", config["vocab_size"], width);
  Embedding& places =
      register_module<Embedding>("position_embeddings", config["max_position_embeddings"], width);
  Embedding& types =
      register_module<Embedding>("token_type_embeddings", config["type_vocab_size"], width);
  LayerNorm& norm = register_module<LayerNorm>("LayerNorm", width, kBertNorm);
  ModuleList<BertLayer>& layers = register_module<ModuleList<BertLayer>>("layer");
  Linear& pooler = register_module<Linear>("pooler", width, width);
  Linear& classifier = register_module<Linear>("classifier", width, 2);

  explicit BertClassifier(BertConfig sizes) : config(std::move(sizes)) {
    for (const std::string setting : {"\"gelu\"", "1e-12"}) {
      if (config.text.find(setting) != std::string::npos) continue;
      throw InputError("--model differs from BERT in its activation or eps: it has no " + setting);
    }
    while (layers.size() < config["num_hidden_layers"]) layers.emplace_back(config);
  }

  /// `ids` is [batch, time], padded with -1.
  Tensor forward(const Tensor& ids) {
    const Tensor is_text = (ids >= 0).view({ids.size(0), 1, 1, -1});
    Tensor x = words(maximum(ids, 0)) + types.weight[0];
    x = dropout(norm(x + places.weight.slice(0, 0, ids.size(1))), config.dropout, is_training());
    for (BertLayer& layer : layers) x = layer(x, is_text);
    return classifier(dropout(tanh(pooler(x.select(1, 0))), config.dropout, is_training()));
  }
};

/// A published tensor's name here. The heads for pretraining are left out.
std::string own_name(std::string name) {
  if (name.starts_with("cls.") || name.ends_with("position_ids")) return "";
  const std::pair<std::string, std::string> changes[] = {{"bert.", ""},
                                                         {"encoder.", ""},
                                                         {"attention.self.", ""},
                                                         {"attention.output.dense", "mix"},
                                                         {"attention.output.LayerNorm", "mix_norm"},
                                                         {"intermediate.dense", "up"},
                                                         {"output.dense", "down"},
                                                         {"output.LayerNorm", "down_norm"},
                                                         {"pooler.dense", "pooler"},
                                                         {"embeddings.", ""},
                                                         {"gamma", "weight"},
                                                         {"beta", "bias"}};
  for (const auto& [from, to] : changes) {
    if (const size_t at = name.find(from); at != std::string::npos)
      name.replace(at, from.size(), to);
  }
  return name;
}

std::string made_up_reviews() {
  const char* verdicts[] = {"dull",           "wonderful", "a waste of time",
                            "a joy to watch", "clumsy",    "superb"};
  std::string lines;
  for (const char* start : {"", "Frankly, ", "My friends and I agreed that ", "In the end "}) {
    for (const char* subject : {"the film", "the acting", "its second half", "this sequel", "it"}) {
      for (int i = 0; i < 6; ++i)
        lines += std::to_string(i % 2) + "\t" + start + subject + " was " + verdicts[i] + ".\n";
    }
  }
  return lines;
}

struct Texts {
  std::vector<std::vector<Token>> tokens;
  std::vector<int64_t> labels;

  /// Of a text, at most so many tokens are kept, with [CLS] and [SEP].
  Texts(const std::string& lines, const Tokenizer& tokenizer, size_t longest) {
    std::istringstream stream(lines);
    for (std::string line; std::getline(stream, line);) {
      if (line.empty()) continue;
      if (!line.starts_with("0\t") && !line.starts_with("1\t")) {
        throw InputError("--data needs 0 or 1 and a tab before each text, but has: " +
                         line.substr(0, 60));
      }
      labels.push_back(line[0] - '0');
      std::vector<Token>& row = tokens.emplace_back(tokenizer.encode(line.substr(2)));
      row.resize(std::min(row.size(), longest - 2));
      row.insert(row.begin(), tokenizer.start_token().value());
      row.push_back(tokenizer.end_token().value());
    }
    if (labels.size() < 10) throw InputError("--data needs at least 10 texts");
  }

  /// The padded ids and the labels.
  std::pair<Tensor, Tensor> load(const std::vector<int64_t>& rows) const {
    int64_t time = 0;
    for (const int64_t row : rows) time = std::max(time, std::ssize(tokens[row]));
    std::vector<int64_t> ids, classes;
    for (const int64_t row : rows) {
      ids.insert(ids.end(), tokens[row].begin(), tokens[row].end());
      classes.push_back(labels[row]);
      ids.resize(classes.size() * time, -1);
    }
    return {index_tensor(ids, {std::ssize(rows), time}), index_tensor(classes)};
  }
};

void train(const example::Flags& flags, const Layout& layout) {
  const std::string folder = find_model(flags.at("--model"));
  const double dropout = static_cast<double>(example::integer(flags, "--dropout-percent", 0)) / 100;
  BertClassifier model({read_text(folder + "/config.json"), dropout});
  const StateDictReport report =
      load_safetensors(model, folder, {.strict = false, .rename = own_name});
  for (const std::string& name : report.missing) {
    if (!name.starts_with("classifier.")) throw InputError("--model has no weights for " + name);
  }
  if (!report.unexpected.empty())
    throw InputError("--model is no BERT: it has " + report.unexpected[0]);

  const std::string& path = flags.at("--data");
  const Texts texts(path.empty() ? made_up_reviews() : read_text(path), *load_tokenizer(folder),
                    std::min<int64_t>(128, model.places.weight.size(0)));
  // The texts are shuffled once, and a tenth of them is held out.
  const std::vector<int64_t> order =
      shuffled_indices({.size = std::ssize(texts.labels)}, std::ssize(texts.labels));
  const int64_t held_out = std::ssize(order) / 10;

  example::Record record(flags.at("--record"), model.classifier);
  const Recipe recipe{.global_batch = 16, .micro_batch = 8, .clip = 1};
  Engine engine(model, AdamW({.lr = 3e-5, .weight_decay = 0.01}), recipe, layout);
  while (engine.steps_taken() < example::integer(flags, "--steps", 0)) {
    for (const MicroBatch micro : engine.micro_batches()) {
      std::vector<int64_t> rows = shuffled_indices(micro, std::ssize(order) - held_out);
      for (int64_t& row : rows) row = order[held_out + row];
      const auto [ids, labels] = texts.load(rows);
      record.keep(micro, {{"ids", ids}, {"labels", labels}});
      cross_entropy(model(ids), labels).backward();
    }
    const StepResult result = engine.step();
    record.end_step(result);
    example::log("bert", result);
  }
  record.save();

  const double loss = engine.evaluate(held_out, [&](const MicroBatch& micro) {
    const auto first = order.begin() + micro.first_sample;
    const auto [ids, labels] = texts.load({first, first + micro.size});
    const Tensor logits = model(ids);
    record_metric("accuracy", example::accuracy(logits, labels));
    return cross_entropy(logits, labels);
  });
  example::print_json({{"loss", loss}, {"accuracy", engine.metrics().at("accuracy")}},
                      engine.weights_hash());
}

int main(int argc, char** argv) {
  const example::Flags flags{{"--model", "google-bert/bert-base-uncased"},
                             {"--data", ""},
                             {"--steps", "20"},
                             {"--dropout-percent", "10"},
                             {"--record", ""}};
  return example::run(argc, argv, flags, train);
}
