#include "apps/objectives/score_cache.hpp"

#include <chrono>

#include "data/tokens/token_cache.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/messages.hpp"

namespace lockstep::apps {

ScoreCache::ScoreCache(ObjectiveSetup& setup, int64_t width, Score score)
    : examples_(setup.examples),
      width_(width),
      batch_(setup.config.integer("batch.micro")),
      score_(std::move(score)),
      key_(fmt::format("{} {} {}", setup.task.data_hash, setup.config.text("precision"), batch_)) {
  setup.task.prepare = [this](const std::string& folder) {
    prepare(folder + "/reference_scores.bin");
  };
}

// The file is a hash of the key and the scores, and then the scores.
void ScoreCache::prepare(const std::string& file) {
  const auto stored = [&](const std::string& scores) {
    return hash_of_text(key_ + scores) + scores;
  };
  if (rank() == 0 && FileVersion::of(file) != FileVersion()) {
    const std::string content = File::open(file).read_all(INT64_MAX);
    bytes_ = content.substr(std::min(content.size(), stored("").size()));
    if (content != stored(bytes_)) {
      print_message("note: {} is damaged or for other data, so it is made again\n", file);
      bytes_.clear();
    }
  }
  bytes_ = all_gather("read the reference's scores", bytes_)[0];
  if (!bytes_.empty()) return;
  compute();
  if (rank() == 0) replace_file(file, stored(bytes_));
}

// The batches are the same on any number of ranks.
void ScoreCache::compute() {
  using namespace std::chrono_literals;
  auto next_report = std::chrono::steady_clock::now();
  const int64_t size = examples_->size();
  for (int64_t round = 0; round < size; round += batch_ * world_size()) {
    if (const auto now = std::chrono::steady_clock::now(); rank() == 0 && now >= next_report) {
      print_message("scoring the reference: {} of {} rows\n", round, size);
      next_report = now + 10s;
    }
    std::vector<Example> batch;
    const int64_t first = round + batch_ * rank();
    for (int64_t number = first; number < std::min(first + batch_, size); ++number)
      batch.push_back(examples_->at(number));
    std::string own(1, stop_requested() ? 's' : '-');
    for (const float score : batch.empty() ? std::vector<float>() : score_(batch).to_vector())
      own.append(reinterpret_cast<const char*>(&score), sizeof score);
    for (const std::string& each : all_gather("score the reference", own)) {
      if (each[0] == 's')
        fail("stopped on a signal while scoring the reference; --resume starts again");
      bytes_.append(each, 1);
    }
  }
}

Tensor ScoreCache::of(const std::vector<Example>& examples) const {
  const Shape shape{std::ssize(examples), width_};
  if (default_device() == Device::meta) return zeros(shape);
  const size_t row_bytes = width_ * sizeof(float);
  std::string bytes;
  for (const Example& example : examples)
    bytes.append(bytes_, example.number * row_bytes, row_bytes);
  return from_memory(bytes.data(), shape, DType::float32);
}

}  // namespace lockstep::apps
