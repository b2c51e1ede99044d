// LoRA adapters in PEFT's format.
#pragma once

#include <map>
#include <set>

#include "lockstep/models/pretrained.hpp"

namespace lockstep {

inline constexpr const char* kPeftPrefix = "base_model.model.";

/// The adapter's base with the adapter on it, where only what PEFT trained requires gradients. A
/// variant that apply_lora() could not have made is merged instead.
std::shared_ptr<LanguageModel> read_adapter_folder(const std::string& folder, double dropout);

/// The largest of its adapters; 0 if it has none.
int64_t adapter_rank(LanguageModel& model);
void set_adapter_dropout(LanguageModel& model, double dropout);

/// How a model differs from its base.
struct AdapterContents {
  struct Factors {
    int64_t rank = 0;
    double alpha = 0;
    std::vector<float> down;
    std::vector<float> up;
  };

  explicit AdapterContents(LanguageModel& model);
  /// For a model whose base had `earlier` merged: it becomes the difference to the base of that.
  void put_over(const AdapterContents& earlier);

  std::map<std::string, Factors> layers;
  std::set<std::string> whole;  // parameters that are stored in full
  double dropout = 0;
};

/// As save_adapter().
void write_adapter_folder(LanguageModel& model, const AdapterContents& contents,
                          const std::string& folder, const std::string& base,
                          const SaveOptions& saving);

}  // namespace lockstep
