#include "apps/text/data.hpp"

#include <algorithm>
#include <filesystem>

#include "apps/text/encoding_setup.hpp"
#include "apps/text/tokenizer_choice.hpp"
#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

/// By their last parts, unless two would then be alike.
std::vector<std::string> names_for(const std::vector<std::string>& paths) {
  std::vector<std::string> names;
  for (const std::filesystem::path path : paths)
    names.push_back((path.has_filename() ? path : path.parent_path()).filename());
  if (std::set(names.begin(), names.end()).size() == names.size()) return names;
  for (size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("{}:{}", i + 1, names[i]);
  return names;
}

int64_t count_shared_rows(const TextData& data) {
  std::vector<uint64_t> held_out;
  for (const DataPart& set : data.validation)
    set.corpus.rows.for_each_place(
        [&](const Documents::Place& row) { held_out.push_back(row.hash); });
  if (held_out.empty()) return 0;
  std::ranges::sort(held_out);
  std::vector<bool> is_counted(held_out.size());
  int64_t shared = 0;
  for (const DataPart& source : data.sources) {
    source.corpus.rows.for_each_place([&](const Documents::Place& row) {
      const auto same = std::ranges::equal_range(held_out, row.hash);
      if (same.empty() || is_counted[same.begin() - held_out.begin()]) return;
      is_counted[same.begin() - held_out.begin()] = true;
      shared += std::ssize(same);
    });
  }
  return shared;
}

class DataReader {
 public:
  explicit DataReader(const DataSettings& settings) : settings_(settings) {}

  TextData read() && {
    select();
    std::vector<DataFiles> all = training_files_;
    all.insert(all.end(), validation_files_.begin(), validation_files_.end());
    data_.tokenizer = make_tokenizer(settings_, all, data_.warnings);
    encoding_ = settings_.cache.key.during(
        [&] { return make_encoding(settings_.corpus, settings_.cache.paths[0]); });
    encoding_.threads = settings_.threads;
    if (settings_.new_tokens)
      encoding_.corpus.vocab_size =
          std::max(settings_.corpus.vocab_size, data_.tokenizer->vocab_size());
    data_.cache_folder = encoding_.cache.folder();

    const std::vector<std::string> names = names_for(settings_.training.paths);
    for (size_t i = 0; i < training_files_.size(); ++i) {
      add_source(training_files_[i], is_mixture() ? names[i] : "",
                 is_mixture() ? settings_.weights[i] : 1);
    }
    const std::vector<std::string> set_names = names_for(settings_.validation.paths);
    for (size_t i = 0; i < validation_files_.size(); ++i) {
      add_validation({set_names[i], 0, encode(validation_files_[i], settings_.validation.key)});
    }
    for (const auto& [usual, key] : settings_.column_keys) {
      if (!renamed_.contains(usual))
        key.reject("no row has that column. Check the name, or remove the key.");
    }
    mix();
    describe();
    return std::move(data_);
  }

 private:
  bool is_mixture() const { return !settings_.weights.empty(); }

  void select() {
    const int version = settings_.corpus.version;
    std::vector<std::string> held_out;
    for (const std::string& path : settings_.validation.paths) {
      const DataFiles& set = validation_files_.emplace_back(settings_.validation.key.during(
          [&] { return select_files({path}, version, Split::validation); }));
      held_out.insert(held_out.end(), set.files.begin(), set.files.end());
    }
    const auto add = [&](const std::vector<std::string>& paths) {
      training_files_.push_back(settings_.training.key.during(
          [&] { return select_files(paths, version, Split::training, held_out); }));
    };
    if (!is_mixture()) return add(settings_.training.paths);
    for (const std::string& path : settings_.training.paths) add({path});
  }

  EncodedCorpus encode(const DataFiles& files, const Blame& key) {
    EncodedCorpus corpus =
        key.during([&] { return encode_files(files, *data_.tokenizer, encoding_); });
    if (corpus.is_empty())
      key.reject(fmt::format("{} is empty. Give it some text.", files.files[0]));
    data_.warnings += corpus.warnings;
    data_.largest_token = std::max(data_.largest_token, corpus.largest_token);
    data_.has_chats |= corpus.has_chats;
    data_.was_cached &= corpus.was_cached;
    renamed_.insert(corpus.renamed.begin(), corpus.renamed.end());
    return corpus;
  }

  void pack_rows(DataPart& part, const Blame& key, bool shuffle) const {
    const PackOptions options{.context = settings_.context,
                              .shuffle = shuffle,
                              .seed = settings_.seed,
                              .pack = settings_.pack};
    const std::string lead =
        part.name.empty() ? "that cannot be used:\n" : part.name + " cannot be used:\n";
    Packing packing =
        key.during([&] { return pack(part.corpus.rows, options, encoding_.cache); }, lead.c_str());
    part.samples = std::move(packing.samples);
    part.packed = packing.report;
  }

  void add_source(const DataFiles& files, const std::string& name, double weight) {
    const Blame& key = settings_.training.key;
    DataPart source{name, weight, encode(files, key)};
    EncodedCorpus held_out = source.corpus.split_off(settings_.held_out_fraction);
    if (source.corpus.is_empty() && held_out.rows.size() > 0) {
      settings_.validation.key.reject("that leaves no row to train on. Hold out less, or set 0.");
    }
    if (source.corpus.rows.size() > 0) {
      pack_rows(source, key, settings_.shuffle);
    } else if (source.corpus.sequence.size() > settings_.context) {
      source.samples = windows_to_train(
          source.corpus.sequence,
          {.context = settings_.context, .shuffle = settings_.shuffle, .seed = settings_.seed});
    } else {
      key.reject(fmt::format(
          "{} is too short: it leaves {} tokens to train on, and one sample needs {}. Give more "
          "text, or lower model.context.",
          name.empty() ? "that" : name, source.corpus.sequence.size(), settings_.context + 1));
    }
    data_.sources.push_back(std::move(source));
    if (settings_.held_out_fraction > 0) add_validation({name, weight, std::move(held_out)});
  }

  void add_validation(DataPart set) {
    const Blame& key = settings_.validation.key;
    if (set.corpus.rows.size() > 0) {
      pack_rows(set, key, false);
    } else if (set.corpus.sequence.size() >= 2) {
      set.samples = windows_to_evaluate(set.corpus.sequence, settings_.context);
    } else {
      key.reject("that gives fewer than the 2 tokens that a loss needs. Hold out more, or set 0.");
    }
    // Files of their own count as they would together.
    if (!validation_files_.empty())
      set.weight = static_cast<double>(set.corpus.rows.size() > 0 ? set.packed.targets
                                                                  : set.corpus.sequence.size() - 1);
    data_.validation.push_back(std::move(set));
  }

  void mix() {
    std::vector<WeightedSamples> used;
    for (const DataPart& source : data_.sources) {
      if (source.weight > 0) used.push_back({source.samples, source.weight});
    }
    data_.training = used.size() == 1 ? used[0].samples : mixture_of(used, settings_.seed);
    if (settings_.epoch_multiple > 1)
      data_.training = in_whole_batches(data_.training, settings_.epoch_multiple);
  }

  void describe() {
    const auto amounts = [](const std::vector<DataPart>& parts, bool with_weights) {
      std::string text;
      for (const DataPart& part : parts) {
        text += (text.empty() ? "" : " and ") + part.amount();
        if (parts.size() > 1)
          text +=
              " of " + part.name + (with_weights ? fmt::format(" at weight {}", part.weight) : "");
      }
      return text.empty() ? "nothing" : text;
    };
    data_.description = fmt::format("data: {} to train on, {} to validate on; a tokenizer of {}\n",
                                    amounts(data_.sources, true), amounts(data_.validation, false),
                                    data_.tokenizer->vocab_size());
    int64_t truncated = 0;
    for (const DataPart& source : data_.sources) truncated += source.packed.truncated;
    if (truncated > 0) {
      data_.warnings += fmt::format(
          "warning: {} rows are longer than model.context, {} tokens, and lose the end of their "
          "answers\n",
          truncated, settings_.context);
    }
    data_.shared_rows = count_shared_rows(data_);
    if (data_.shared_rows > 0)
      data_.warnings +=
          fmt::format("warning: {} of the validation rows are trained on too\n", data_.shared_rows);
  }

  const DataSettings& settings_;
  std::vector<DataFiles> training_files_;
  std::vector<DataFiles> validation_files_;
  Encoding encoding_;
  std::set<std::string> renamed_;
  TextData data_;
};

}  // namespace

std::string DataPart::amount() const {
  if (corpus.rows.size() == 0) return fmt::format("{} tokens", corpus.sequence.size());
  return fmt::format("{} rows ({} targets in {} samples; {})", corpus.rows.size(), packed.targets,
                     samples->size(), packed.describe_cuts());
}

TextData read_data(const DataSettings& settings) { return DataReader(settings).read(); }

}  // namespace lockstep::apps
