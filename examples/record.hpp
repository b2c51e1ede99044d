// `--record FOLDER` keeps what a twin in PyTorch needs to repeat a run: see bench/peer/replay.py.
#pragma once

#include <chrono>
#include <fstream>

#include "example.hpp"

namespace example {

class Record {
 public:
  /// Nothing is kept without a folder. `fresh` holds the weights that start at random.
  Record(std::string folder, const ModuleBase& fresh) : folder_(std::move(folder)) {
    if (folder_.empty()) return;
    if (world_size() > 1) throw InputError("--record needs a single rank");
    save_safetensors(fresh, folder_ + "/start.safetensors");
  }

  void keep(const MicroBatch& micro, const std::map<std::string, Tensor>& inputs) {
    if (folder_.empty()) return;
    const std::string place = std::to_string(micro.step) + "-" + std::to_string(micro.index) + "-";
    for (const auto& [name, values] : inputs) inputs_[place + name] = values;
  }

  void end_step(const StepResult& result) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> taken = now - std::exchange(last_end_, now);
    steps_ += std::to_string(taken.count()) + " " + std::to_string(result.loss) + "\n";
  }

  void save() const {
    if (folder_.empty()) return;
    save_safetensors(inputs_, folder_ + "/inputs.safetensors");
    if (!(std::ofstream(folder_ + "/steps.txt") << steps_ << std::flush)) {
      throw Error("cannot write " + folder_ + "/steps.txt");
    }
  }

 private:
  std::string folder_;
  StateDict inputs_;
  std::string steps_;  // a line for each, with its seconds and its loss
  std::chrono::steady_clock::time_point last_end_ = std::chrono::steady_clock::now();
};

}  // namespace example
