#include <filesystem>

#include "apps/text/saved_model.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/nn/hub.hpp"
#include "lockstep/nn/pretrained.hpp"
#include "nn/pretrained/file_names.hpp"
#include "runtime/fail.hpp"

namespace lockstep {
namespace {

/// The model that PEFT must load under the run's adapter.
std::string base_of_adapter(const apps::SavedModel& saved) {
  if (!saved.run || saved.run->integer("model.lora.rank") == 0) {
    fail<InputError>("{} is no run with model.lora, so it has no adapter. Export the whole model.",
                     saved.folder);
  }
  const std::string& base = saved.run->text("model.from");
  if (base == "none" || !is_file(find_model(base) + "/" + kConfigFile)) {
    saved.run->reject("model.from",
                      "PEFT needs a Hugging Face model under an adapter. Export the whole model.");
  }
  return base;
}

/// Without them, transformers would generate past the end of a text.
void name_special_tokens(const Tokenizer& tokenizer, ConfigFile& config) {
  for (const auto& [key, token] : {std::pair("bos_token_id", tokenizer.start_token()),
                                   std::pair("eos_token_id", tokenizer.end_token())}) {
    if (token && !config.has(key)) config.set(key, int64_t{*token});
  }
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
  apps::SavedModel saved = apps::read_saved_model(model);
  const auto tokenizer = has_tokenizer(saved.folder) ? load_tokenizer(saved.folder) : nullptr;
  if (options.adapter) {
    save_adapter(*saved.model, folder, base_of_adapter(saved), options.dtype);
  } else {
    if (tokenizer) name_special_tokens(*tokenizer, saved.config);
    write_model_folder(*saved.model, saved.config, folder, options.dtype);
    copy_generation_config(saved.folder, folder);
  }
  if (tokenizer) tokenizer->save(folder);
}

}  // namespace lockstep
