#include "zero/comm/gradient_transfer.hpp"

#include <utility>

namespace lockstep::zero {
namespace {

const Partition& partition_of(const Parameter* parameter) { return parameter->weights().partition; }

}  // namespace

std::vector<bool> GradientTransfer::choose_packed_of(const Load& load) const {
  if (world_.size() == 1) return std::vector<bool>(load.parameters.size());
  std::vector<int64_t> largest_shards;
  for (const Parameter* parameter : load.parameters) {
    const int slices = routes_.within_team ? routes_.team_size : world_.size();
    largest_shards.push_back(partition_of(parameter).largest_slice(slices) *
                             element_size(load.dtype));
  }
  return choose_packed(largest_shards);
}

void GradientTransfer::send(const Load& load, std::vector<Array> gradients, float factor) {
  const int me = world_.rank();
  std::vector<int> receivers;
  for (int rank = 0; rank < world_.size(); ++rank) {
    if (routes_.connects(partition_of(load.parameters[0]), me, rank)) receivers.push_back(rank);
  }
  const auto run_for = [&](size_t index, int receiver) {
    const Partition& partition = partition_of(load.parameters[index]);
    const Range summed = routes_.summed_by(partition, receiver);
    return Range{summed.begin - routes_.sent_by(partition, me).begin, summed.count};
  };
  const auto own_row = static_cast<int>(std::ranges::find(receivers, me) - receivers.begin());
  own_load_ = load;
  own_terms_.resize(own_row < std::ssize(receivers) ? gradients.size() : 0);
  const auto keep = [&](size_t index, const Array& values, Range run) {
    own_terms_[index] = {values.flat(run.begin, run.count), {factor}};
  };

  const std::vector<bool> is_packed = choose_packed_of(load);
  std::vector<size_t> packed;
  std::vector<Array> small;
  for (size_t index = 0; index < gradients.size(); ++index) {
    if (is_packed[index]) {
      packed.push_back(index);
      small.push_back(std::move(gradients[index]));
      continue;
    }
    for (const int receiver : receivers)
      batch_.send(receiver, gradients[index], run_for(index, receiver));
    if (!own_terms_.empty()) keep(index, gradients[index], run_for(index, me));
  }
  if (packed.empty()) return;
  const Packing packing(static_cast<int>(packed.size()), static_cast<int>(receivers.size()),
                        [&](int array, int row) { return run_for(packed[array], receivers[row]); });
  const Array buffer = allocate(packing.size(), load.dtype, small[0].device(),
                                {Category::communication, "packed gradients"});
  packing.pack(small, buffer);
  for (int row = 0; row < std::ssize(receivers); ++row)
    batch_.send(receivers[row], buffer, packing.row(row));
  if (own_terms_.empty()) return;
  const std::vector<Range> runs = packing.runs_in(own_row);
  for (size_t i = 0; i < packed.size(); ++i) keep(packed[i], buffer, runs[i]);
}

void GradientTransfer::add_own_terms() {
  for (size_t index = 0; index < own_terms_.size(); ++index)
    add_terms(own_load_, index, std::move(own_terms_[index]));
}

void GradientTransfer::receive(const Load& load, std::span<const int> senders,
                               std::span<const float> factors) {
  const auto count_of = [&](size_t index) {
    return routes_.summed_by(partition_of(load.parameters[index]), world_.rank()).count;
  };
  // A row for each sender.
  const auto receive_rows = [&](const std::vector<size_t>& indices) {
    int64_t length = 0;
    for (const size_t index : indices) length += count_of(index);
    const Weights& first = load.parameters[indices[0]]->weights();
    const Array rows = allocate(length * std::ssize(senders), load.dtype, first.device,
                                {Category::communication, "a gradient", first.name});
    for (int64_t row = 0; row < std::ssize(senders); ++row)
      batch_.receive(senders[row], rows, {row * length, length});
    int64_t begin = 0;
    for (const size_t index : indices) {
      add_terms(load, index,
                {rows.flat(begin, count_of(index)), {factors.begin(), factors.end()}, length});
      begin += count_of(index);
    }
  };
  const std::vector<bool> is_packed = choose_packed_of(load);
  std::vector<size_t> packed;
  for (size_t index = 0; index < is_packed.size(); ++index) {
    if (is_packed[index]) {
      packed.push_back(index);
    } else {
      receive_rows({index});
    }
  }
  if (!packed.empty()) receive_rows(packed);
}

void GradientTransfer::add_terms(const Load& load, size_t index, Terms terms) {
  auto& [parameter, all] = terms_[{load.pass, load.parameters[index]->id()}];
  parameter = load.parameters[index];
  all.push_back(std::move(terms));
}

void GradientTransfer::finish(const TermSink& sink) {
  if (transfer_) wait_for(*transfer_);
  transfer_.reset();
  for (auto& [key, arrival] : terms_) sink(*arrival.first, key.first, std::move(arrival.second));
}

void GradientTransfer::forget(const Parameter& parameter) {
  std::erase_if(terms_, [&](const auto& entry) { return entry.second.first == &parameter; });
}

}  // namespace lockstep::zero
