#include "zero/step/micro_batch_record.hpp"

#include <cmath>

#include "autograd/tape/running_average.hpp"

namespace lockstep::zero {
namespace {

using Records = std::vector<MicroBatchRecord>;

bool reaches(const MicroBatchRecord::Loss& loss, int32_t engine) {
  return std::ranges::find(loss.engines, engine) != loss.engines.end();
}

bool has_finite_statistics(const MicroBatchRecord& record) {
  return std::ranges::all_of(record.running_averages, [](const auto& average) {
    return std::ranges::all_of(average.value, [](float value) { return std::isfinite(value); });
  });
}

}  // namespace

void MicroBatchRecord::write(dist::Writer& writer, PendingValues& values) const {
  writer.put(weight).put(cleared).put(losses.size()).put(running_averages.size());
  for (const Loss& loss : losses) {
    const std::vector<float> value = values.read(loss.pending);
    writer.put(value.empty() ? 0.0 : value[0]).put(loss.engines).put(loss.scale);
  }
  for (const RunningAverage& average : running_averages) {
    writer.put(average.engine).put(average.buffer).put(average.momentum);
    writer.put(values.read(average.pending));
  }
  writer.put(metrics.size());
  for (const Metric& metric : metrics) {
    const std::vector<float> value = values.read(metric.pending);
    writer.put(metric.name).put(value.empty() ? 0.0 : value[0]);
  }
}

MicroBatchRecord MicroBatchRecord::read(dist::Reader& reader) {
  MicroBatchRecord record;
  record.weight = reader.get<double>();
  record.cleared = reader.get<std::vector<Cleared>>();
  record.losses.resize(reader.get<size_t>());
  record.running_averages.resize(reader.get<size_t>());
  for (Loss& loss : record.losses) {
    loss = {{}, reader.get<double>(), reader.get<std::vector<int32_t>>(), reader.get<double>()};
  }
  for (RunningAverage& average : record.running_averages) {
    average = {reader.get<int32_t>(),
               reader.get<int32_t>(),
               reader.get<double>(),
               {},
               reader.get<std::vector<float>>()};
  }
  record.metrics.resize(reader.get<size_t>());
  for (Metric& metric : record.metrics)
    metric = {reader.get<std::string>(), {}, reader.get<double>()};
  return record;
}

double total_weight(const Records& records) {
  double total = 0;
  for (const MicroBatchRecord& record : records) total += record.weight;
  return total;
}

Accumulation::FirstPasses agreed_clearing(const Records& records) {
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
  Accumulation::FirstPasses first_passes;
  if (first == nullptr) return first_passes;
  for (const auto& [unit, index, passes] : first->cleared) first_passes[{unit, index}] = passes;
  return first_passes;
}

double weighted_losses(const Records& records, int32_t engine, size_t first_pass) {
  double sum = 0;
  for (const MicroBatchRecord& record : records) {
    for (size_t pass = first_pass; record.weight != 0 && pass < record.losses.size(); ++pass) {
      const MicroBatchRecord::Loss& loss = record.losses[pass];
      if (reaches(loss, engine)) sum += record.weight * loss.value;
    }
  }
  return sum;
}

double largest_scale(const Records& records, int32_t engine) {
  double largest = 0;
  for (const MicroBatchRecord& record : records) {
    for (const MicroBatchRecord::Loss& loss : record.losses) {
      if (record.weight != 0 && reaches(loss, engine)) largest = std::max(largest, loss.scale);
    }
  }
  return largest;
}

void apply_running_averages(const Records& records, const std::vector<Accumulation*>& engines) {
  // A running average would never recover from a value that is not finite.
  const auto spoils_step = [](const MicroBatchRecord& record) {
    return record.weight != 0 && !has_finite_statistics(record);
  };
  if (std::ranges::any_of(records, spoils_step)) return;
  for (const MicroBatchRecord& record : records) {
    if (!has_finite_statistics(record)) continue;
    for (const auto& average : record.running_averages) {
      const Accumulation& engine =
          **std::ranges::find(engines, average.engine, &Accumulation::engine_id);
      const Tensor& buffer = engine.model().buffers()[average.buffer].tensor;
      const Tensor value =
          from_memory(average.value.data(), buffer.shape(), DType::float32, buffer.device());
      apply_running_average(buffer, value, average.momentum);
    }
  }
}

std::map<std::string, double> mean_metrics(const Records& records) {
  std::map<std::string, double> sums;
  std::map<std::string, double> weights;
  for (const MicroBatchRecord& record : records) {
    if (record.weight == 0) continue;
    for (const MicroBatchRecord::Metric& metric : record.metrics) {
      sums[metric.name] += record.weight * metric.value;
      weights[metric.name] += record.weight;
    }
  }
  for (auto& [name, sum] : sums) sum /= weights.at(name);
  return sums;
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
