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
  explicit DataReader(const DataSettings& settings)
      : settings_(settings), files_(select_data_files(settings)) {}

  TextData read() && {
    std::vector<DataFiles> all = files_.training;
    all.insert(all.end(), files_.validation.begin(), files_.validation.end());
    data_.tokenizer = make_tokenizer(settings_, all, data_.warnings);
    encoding_ = settings_.cache.key.during(
        [&] { return make_encoding(settings_.corpus, settings_.cache.paths[0]); });
    encoding_.threads = settings_.threads;
    if (settings_.new_tokens)
      encoding_.corpus.vocab_size =
          std::max(settings_.corpus.vocab_size, data_.tokenizer->vocab_size());
    data_.cache_folder = encoding_.cache.folder();

    for (size_t i = 0; i < files_.training.size(); ++i) {
      add_source(files_.training[i], files_.training_names[i],
                 settings_.weights.empty() ? 1 : settings_.weights[i]);
    }
    for (size_t i = 0; i < files_.validation.size(); ++i) {
      add_validation(
          {files_.validation_names[i], 0, encode(files_.validation[i], settings_.validation.key)});
    }
    refuse_absent_columns(settings_, renamed_);
    data_.training = training_samples(settings_, data_.sources);
    describe();
    return std::move(data_);
  }

 private:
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
    if (!files_.validation.empty())
      set.weight = static_cast<double>(set.corpus.rows.size() > 0 ? set.packed.targets
                                                                  : set.corpus.sequence.size() - 1);
    data_.validation.push_back(std::move(set));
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
  const SelectedFiles files_;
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

SelectedFiles select_data_files(const DataSettings& settings) {
  const int version = settings.corpus.version;
  SelectedFiles files{.validation_names = names_for(settings.validation.paths)};
  std::vector<std::string> held_out;
  for (const std::string& path : settings.validation.paths) {
    const DataFiles& set = files.validation.emplace_back(settings.validation.key.during(
        [&] { return select_files({path}, version, Split::validation); }));
    held_out.insert(held_out.end(), set.files.begin(), set.files.end());
  }
  const auto add = [&](const std::vector<std::string>& paths) {
    files.training.push_back(settings.training.key.during(
        [&] { return select_files(paths, version, Split::training, held_out); }));
  };
  if (settings.weights.empty()) {
    add(settings.training.paths);
    files.training_names = {""};
  } else {
    for (const std::string& path : settings.training.paths) add({path});
    files.training_names = names_for(settings.training.paths);
  }
  return files;
}

std::shared_ptr<Samples> training_samples(const DataSettings& settings,
                                          const std::vector<DataPart>& sources) {
  std::vector<WeightedSamples> used;
  for (const DataPart& source : sources) {
    if (source.weight > 0) used.push_back({source.samples, source.weight});
  }
  const auto all = used.size() == 1 ? used[0].samples : mixture_of(used, settings.seed);
  return settings.epoch_multiple > 1 ? in_whole_batches(all, settings.epoch_multiple) : all;
}

void refuse_absent_columns(const DataSettings& settings, const std::set<std::string>& found) {
  for (const auto& [usual, key] : settings.column_keys) {
    if (!found.contains(usual))
      key.reject(
          "no row has that column, or the objective does not read it. Check the name, or remove "
          "the key.");
  }
}

TextData read_data(const DataSettings& settings) { return DataReader(settings).read(); }

}  // namespace lockstep::apps
