#include <filesystem>

#include "apps/text/saved_model.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/models/pretrained.hpp"
#include "lockstep/models/tokenizer_folder.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// The model that PEFT must load under the run's adapter.
std::string base_of_adapter(const apps::SavedModel& saved) {
  if (!saved.run || !saved.run->has_adapters) {
    fail<InputError>("{} is no run with model.lora, so it has no adapter. Export the whole model.",
                     saved.folder);
  }
  const std::optional<std::string>& base = saved.run->base;
  if (!base || !std::filesystem::exists(find_model(*base) + "/config.json")) {
    saved.run->base_key.reject(
        "PEFT needs a Hugging Face model under an adapter. Export the whole model.");
  }
  return *base;
}

}  // namespace

void export_model(const std::string& model, const std::string& folder,
                  const ExportOptions& options) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (folder.empty() ||
      (fs::exists(folder, error) && !(fs::is_directory(folder) && fs::is_empty(folder)))) {
    fail<InputError>(
        "'{}' is taken, and an export never overwrites anything. Give a new or empty folder.",
        folder);
  }
  const apps::SavedModel saved = apps::read_saved_model(model);
  const auto tokenizer = tokenizer_of_model(saved.folder, saved.model->vocab());
  const SaveOptions saving{.dtype = options.dtype, .tokenizer = tokenizer.get()};
  if (options.adapter) return save_adapter(*saved.model, folder, base_of_adapter(saved), saving);
  save_pretrained(*saved.model, folder, saving);
}

}  // namespace lockstep
