#include "apps/text/row_data.hpp"

#include <algorithm>

#include "apps/text/encoding_setup.hpp"
#include "apps/text/example_store.hpp"
#include "apps/text/tokenizer_choice.hpp"
#include "data/samples/sampling.hpp"

namespace lockstep::apps {
namespace {

/// Consecutive numbers of examples, through endless epochs.
class ExampleNumbers : public Samples {
 public:
  ExampleNumbers(int64_t first, int64_t count, uint64_t hash, std::optional<uint64_t> seed)
      : first_(first), count_(count), hash_(hash), seed_(seed) {}

  int64_t size() const override { return count_; }
  std::string hash() const override { return fmt::format("{:016x}", hash_); }
  SampleExtent largest() const override { return {.length = 1}; }
  int64_t length(int64_t) const override { return 1; }
  Sample sample(int64_t number) const override {
    const int64_t index = number % count_;
    if (!seed_) return {{first_ + index}};
    return {{first_ + permuted(index, count_, mix(mix(*seed_, kDataStream), number / count_))}};
  }

 private:
  int64_t first_;
  int64_t count_;
  uint64_t hash_;
  std::optional<uint64_t> seed_;  // none keeps the order
};

/// The tokens before any target that all its documents start with.
size_t prompt_length(const Example& example) {
  const std::vector<Token>& first = example.documents[0].tokens;
  size_t length = first.size();
  for (const auto& [tokens, is_target] : example.documents) {
    length = std::min<size_t>(
        {length, static_cast<size_t>(std::ranges::mismatch(first, tokens).in1 - first.begin()),
         static_cast<size_t>(std::find(is_target.begin(), is_target.end(), true) -
                             is_target.begin())});
  }
  return length;
}

class RowDataReader {
 public:
  RowDataReader(const DataSettings& settings, const RowObjective& objective)
      : settings_(settings), objective_(objective), files_(select_data_files(settings)) {}

  RowData read() && {
    if (settings_.tokens == DataSettings::Tokens::chars) {
      settings_.tokenizer.key.reject(
          "it has no end token, and serves only next_token and distill. Use bytes.");
    }
    data_.tokenizer = make_tokenizer(settings_, {}, data_.warnings);
    encoding_ = settings_.cache.key.during(
        [&] { return make_encoding(settings_.corpus, settings_.cache.paths[0]); });
    encoding_.threads = settings_.threads;
    data_.cache_folder = encoding_.cache.folder();

    for (size_t i = 0; i < files_.training.size(); ++i) add_source(i);
    for (size_t i = 0; i < files_.validation.size(); ++i) {
      const auto part = encode(files_.validation[i], settings_.validation.key);
      add_validation(files_.validation_names[i], static_cast<double>(part.count), part.first,
                     part.count);
    }
    refuse_absent_columns(settings_, renamed_);
    data_.training = training_samples(settings_, data_.sources);
    describe();
    return {std::move(data_), store_, largest()};
  }

 private:
  ExampleStore::Part encode(const DataFiles& files, const Blame& key) {
    const ExampleStore::Part part = key.during([&] {
      return store_->add(files, objective_, *data_.tokenizer, encoding_, settings_.context);
    });
    if (part.count == 0)
      key.reject(fmt::format("{} has no row that can be used. Give it some.\n{}", files.files[0],
                             part.warnings));
    data_.warnings += part.warnings;
    data_.largest_token = std::max(data_.largest_token, part.largest_token);
    data_.has_chats |= part.has_chats;
    data_.was_cached &= part.was_cached;
    renamed_.insert(part.renamed.begin(), part.renamed.end());
    return part;
  }

  void add_source(size_t index) {
    const auto part = encode(files_.training[index], settings_.training.key);
    const auto kept =
        static_cast<int64_t>((1 - settings_.held_out_fraction) * static_cast<double>(part.count));
    if (kept == 0)
      settings_.validation.key.reject("that leaves no row to train on. Hold out less, or set 0.");
    const std::string& name = files_.training_names[index];
    const double weight = settings_.weights.empty() ? 1 : settings_.weights[index];
    const auto seed = settings_.shuffle ? std::optional(settings_.seed) : std::nullopt;
    data_.sources.push_back(
        {.name = name, .weight = weight, .samples = samples(part.first, kept, seed, trained_)});
    if (kept < part.count) add_validation(name, weight, part.first + kept, part.count - kept);
  }

  void add_validation(const std::string& name, double weight, int64_t first, int64_t count) {
    data_.validation.push_back(
        {.name = name, .weight = weight, .samples = samples(first, count, {}, held_out_)});
  }

  std::shared_ptr<Samples> samples(int64_t first, int64_t count, std::optional<uint64_t> seed,
                                   std::vector<uint64_t>& hashes) {
    uint64_t hash = 0;
    for (int64_t number = first; number < first + count; ++number) {
      const Example example = store_->at(number);
      hash = mix(hash, hashes.emplace_back(hash_of(example)));
      const size_t prompt = prompt_length(example);
      longest_prompt_ = std::max(longest_prompt_, prompt);
      longest_rests_.resize(std::max(longest_rests_.size(), example.documents.size()));
      for (size_t i = 0; i < example.documents.size(); ++i)
        longest_rests_[i] =
            std::max(longest_rests_[i], example.documents[i].tokens.size() - prompt);
    }
    return std::make_shared<ExampleNumbers>(first, count, hash, seed);
  }

  Example largest() const {
    Example example{.text = store_->at(0).text};
    for (const size_t rest : longest_rests_) {
      Document& document = example.documents.emplace_back();
      document.append(std::vector<Token>(longest_prompt_), false);
      document.append(std::vector(rest, static_cast<Token>(example.documents.size())), true);
    }
    return example;
  }

  void describe() {
    data_.description =
        fmt::format("data: {} rows to train on, {} to validate on; a tokenizer of {}\n",
                    trained_.size(), held_out_.size(), data_.tokenizer->vocab_size());
    std::ranges::sort(trained_);
    data_.shared_rows = std::ranges::count_if(
        held_out_, [&](uint64_t hash) { return std::ranges::binary_search(trained_, hash); });
    if (data_.shared_rows > 0)
      data_.warnings +=
          fmt::format("warning: {} of the validation rows are trained on too\n", data_.shared_rows);
  }

  const DataSettings& settings_;
  const RowObjective& objective_;
  const SelectedFiles files_;
  Encoding encoding_;
  std::shared_ptr<ExampleStore> store_ = std::make_shared<ExampleStore>();
  TextData data_;
  std::set<std::string> renamed_;
  std::vector<uint64_t> trained_;  // the hashes of rows
  std::vector<uint64_t> held_out_;
  size_t longest_prompt_ = 0;
  std::vector<size_t> longest_rests_;  // by document
};

}  // namespace

RowData read_row_data(const DataSettings& settings, const RowObjective& objective) {
  return RowDataReader(settings, objective).read();
}

std::vector<Example> examples_in(const RowData& rows, const Samples& samples,
                                 const MicroBatch& micro) {
  std::vector<Example> examples;
  for (int64_t i = 0; i < micro.size; ++i) {
    if (default_device() == Device::meta) {
      // Stand-ins must not share their starts.
      for (Document& document : examples.emplace_back(rows.largest).documents) {
        if (!document.tokens.empty()) document.tokens[0] = static_cast<Token>(i);
      }
    } else if (const Sample sample = samples.sample(micro.first_sample + i);
               !sample.inputs.empty()) {
      examples.push_back(rows.examples->at(sample.inputs[0]));
    }
  }
  return examples;
}

}  // namespace lockstep::apps
