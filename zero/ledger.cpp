#include "zero/ledger.hpp"

#include <cmath>

#include "autograd/running_average.hpp"

namespace lockstep::zero {
namespace {

using Records = std::vector<MicroBatchRecord>;

double total_weight(const Records& records) {
  double total = 0;
  for (const MicroBatchRecord& record : records) total += record.weight;
  return total;
}

// For each parameter that the micro-batches cleared, the first pass that still counts.
std::map<std::pair<int32_t, int32_t>, int> agreed_clearing(const Records& records) {
  const MicroBatchRecord* first = nullptr;
  for (const MicroBatchRecord& record : records) {
    if (record.weight == 0) continue;
    if (first == nullptr) first = &record;
    if (record.cleared == first->cleared) continue;
    fail(
        "micro-batches {} and {} disagree on zero_grad. Inside the loop, all must clear the same "
        "parameters after the same backward pass",
        first - records.data(), &record - records.data());
  }
  std::map<std::pair<int32_t, int32_t>, int> first_passes;
  if (first == nullptr) return first_passes;
  for (const auto& [unit, index, passes] : first->cleared) first_passes[{unit, index}] = passes;
  return first_passes;
}

bool has_finite_statistics(const MicroBatchRecord& record) {
  return std::ranges::all_of(record.running_averages, [](const auto& average) {
    return std::ranges::all_of(average.value, [](float value) { return std::isfinite(value); });
  });
}

double weighted_losses(const Records& records, int32_t engine, size_t first_pass) {
  double sum = 0;
  for (const MicroBatchRecord& record : records) {
    for (size_t pass = first_pass; record.weight != 0 && pass < record.losses.size(); ++pass) {
      const auto& [pending, value, engines] = record.losses[pass];
      if (std::ranges::find(engines, engine) != engines.end()) sum += record.weight * value;
    }
  }
  return sum;
}

}  // namespace

void MicroBatchRecord::write(dist::Writer& writer, PendingValues& values) const {
  writer.put(weight).put(cleared).put(losses.size()).put(running_averages.size());
  for (const Loss& loss : losses) {
    const std::vector<float> value = values.read(loss.pending);
    writer.put(value.empty() ? 0.0 : value[0]).put(loss.engines);
  }
  for (const RunningAverage& average : running_averages) {
    writer.put(average.engine).put(average.buffer).put(average.momentum);
    writer.put(values.read(average.pending));
  }
}

MicroBatchRecord MicroBatchRecord::read(dist::Reader& reader) {
  MicroBatchRecord record;
  record.weight = reader.get<double>();
  record.cleared = reader.get<std::vector<Cleared>>();
  record.losses.resize(reader.get<size_t>());
  record.running_averages.resize(reader.get<size_t>());
  for (Loss& loss : record.losses) {
    loss = {{}, reader.get<double>(), reader.get<std::vector<int32_t>>()};
  }
  for (RunningAverage& average : record.running_averages) {
    average = {reader.get<int32_t>(),
               reader.get<int32_t>(),
               reader.get<double>(),
               {},
               reader.get<std::vector<float>>()};
  }
  return record;
}

void close_accounts(const Records& records, const std::vector<EngineState*>& engines,
                    double loss_scale) {
  const auto first_passes = agreed_clearing(records);
  const double weight = total_weight(records);
  if (weight == 0) return;
  for (EngineState* engine : engines) {
    int first_logged_pass = INT32_MAX;
    bool keeps_older = false;
    bool is_reached = false;
    for (const auto& parameter : engine->parameters) {
      const auto cleared = first_passes.find({parameter->unit->id, parameter->index});
      const int first_pass = cleared == first_passes.end() ? 0 : cleared->second;
      if (cleared != first_passes.end()) parameter->clear_gradient();
      keeps_older |= static_cast<bool>(parameter->sum);
      if (!parameter->accumulators.empty()) {
        is_reached = true;
        first_logged_pass = std::min(first_logged_pass, first_pass);
      }
      parameter->close_accumulators(first_pass, static_cast<float>(1 / (weight * loss_scale)));
    }
    Tally& tally = engine->tally;
    if (!keeps_older) tally.loss = tally.weight = 0;
    if (!is_reached) continue;
    tally.loss += weighted_losses(records, engine->id, first_logged_pass) / weight;
    tally.weight += weight;
  }
}

void apply_running_averages(const Records& records, const std::vector<EngineState*>& engines) {
  // A running average would never recover from a value that is not finite.
  const auto spoils_step = [](const MicroBatchRecord& record) {
    return record.weight != 0 && !has_finite_statistics(record);
  };
  if (std::ranges::any_of(records, spoils_step)) return;
  for (const MicroBatchRecord& record : records) {
    if (!has_finite_statistics(record)) continue;
    for (const auto& average : record.running_averages) {
      const EngineState& engine = **std::ranges::find(engines, average.engine, &EngineState::id);
      const Tensor& buffer = engine.buffers[average.buffer].tensor;
      const Tensor value =
          from_memory(average.value.data(), buffer.shape(), DType::float32, buffer.device());
      apply_running_average(buffer, value, average.momentum);
    }
  }
}

double weighted_mean(const Records& records) {
  double sum = 0;
  for (const MicroBatchRecord& record : records) {
    if (record.weight != 0) sum += record.weight * record.losses[0].value;
  }
  const double weight = total_weight(records);
  if (weight == 0) fail("evaluate: no sample has any weight; give it samples that have targets");
  return sum / weight;
}

}  // namespace lockstep::zero
