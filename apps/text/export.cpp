#include <fmt/ranges.h>
#include <strings.h>

#include <filesystem>

#include "apps/text/saved_model.hpp"
#include "data/tokenizers/editing.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "lockstep/models/hub.hpp"
#include "lockstep/nn/quantize.hpp"
#include "models/file_names.hpp"
#include "models/formats/adapter_folder.hpp"
#include "models/formats/classifier_head.hpp"
#include "models/formats/token_tables.hpp"
#include "models/gguf/save.hpp"
#include "runtime/fail.hpp"
#include "runtime/io/file.hpp"
#include "runtime/messages.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

/// In a folder, or at the end of a file's name.
constexpr const char* kLockName = ".export-lock";

bool names_gguf(const std::string& target) {
  return strcasecmp(std::filesystem::path(target).extension().c_str(), ".gguf") == 0;
}

/// The lock of a killed export may lie in a folder, and does not count.
std::vector<fs::path> content_of(const std::string& folder, std::error_code& error) {
  std::vector<fs::path> content;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename() != kLockName) content.push_back(entry.path());
  }
  return content;
}

[[noreturn]] void refuse_as_taken(const std::string& target) {
  fail<InputError>("'{}' is taken, and an export never overwrites anything. Give a new {}.", target,
                   names_gguf(target) ? "name" : "or empty folder");
}

void require_free(const std::string& target) {
  std::error_code error;
  if (target.empty()) refuse_as_taken(target);
  if (!fs::exists(target, error)) return;
  if (names_gguf(target) || !content_of(target, error).empty() || error) refuse_as_taken(target);
}

/// Keeps other exports from a free folder or GGUF name. It ends with its process at the latest.
class Claim {
 public:
  explicit Claim(const std::string& target) : lock_(open_lock(target)) {
    // The last holder may have removed the file since it was opened here.
    if (!try_lock() || FileVersion::of(lock_.path()) != lock_.version()) refuse_as_taken(target);
    try {
      require_free(target);
    } catch (...) {
      release();
      throw;
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { release(); }

 private:
  static File open_lock(const std::string& target) {
    const fs::path path = target + (names_gguf(target) ? "" : "/") + kLockName;
    if (path.has_parent_path()) make_folders(path.parent_path());
    return File::open_log(path);
  }

  bool try_lock() const {
    try {
      return lock_.try_lock();
    } catch (const Error&) {
      print_message("note: cannot lock {}, so start no other export to that place\n", lock_.path());
      return true;
    }
  }

  void release() const {
    std::error_code error;
    fs::remove(lock_.path(), error);
  }

  File lock_;
};

/// Leaves the folder as it was if `write` fails.
void fill_folder(const std::string& folder, const std::function<void()>& write) {
  std::error_code error;
  const bool existed = fs::exists(folder, error);
  std::optional<Claim> claim(std::in_place, folder);
  try {
    write();
  } catch (...) {
    // A part of an export would pass for a model, and block the next try.
    for (const fs::path& entry : content_of(folder, error)) fs::remove_all(entry, error);
    claim.reset();
    if (!existed) fs::remove(folder, error);  // unless another export has entered it
    throw;
  }
}

struct AdapterOnBase {
  AdapterContents contents;
  std::string base;  // the Hugging Face model that PEFT must load under it
};

/// An adapter that was trained on top of another is exported together with that.
AdapterOnBase adapter_of(const apps::SavedModel& saved) {
  AdapterContents contents(*saved.model);
  if (!saved.run) return {contents, name_of_base(saved.folder)};
  const apps::TrainedAs& run = *saved.run;
  if (run.has_grown) {
    const TokenTables tables = token_tables_of(*saved.model);
    contents.whole.insert({tables.embedding, tables.head});
  }
  if (run.base && is_file(find_model(*run.base, ModelFiles::without_weights) + "/" + kConfigFile))
    return {contents, *run.base};
  const auto under =
      run.base ? std::optional(apps::read_saved_model(*run.base, run.base_step)) : std::nullopt;
  if (!under || adapter_rank(*under->model) == 0) {
    run.base_key.reject(
        "PEFT needs a Hugging Face model under an adapter. Export the whole model.");
  }
  const AdapterOnBase earlier = adapter_of(*under);
  if (!run.continues_adapter) contents.put_over(earlier.contents);
  return {contents, earlier.base};
}

AdapterOnBase adapter_to_export(const apps::SavedModel& saved) {
  if (!saved.run || !saved.run->has_adapters) {
    fail<InputError>("{} is no run with model.lora, so it has no adapter. Export the whole model.",
                     saved.folder);
  }
  if (classifier_head_of(*saved.model) != nullptr)
    fail<InputError>("{} trained a classifier's head beside its adapter. Export the whole model.",
                     saved.folder);
  return adapter_of(saved);
}

void export_adapter(const apps::SavedModel& saved, const std::string& folder,
                    const SaveOptions& saving, const std::vector<Token>& stops_of_base) {
  const AdapterOnBase adapter = adapter_to_export(saved);
  write_adapter_folder(*saved.model, adapter.contents, folder, adapter.base, saving);
  if (const std::vector<Token> stops = stop_tokens_of(*saved.model); stops != stops_of_base) {
    print_message(
        "note: PEFT stops where the base model does, which is not where this one ends an "
        "answer. Give "
        "generate() eos_token_id=[{}], or the folder's generation_config.json.\n",
        fmt::to_string(fmt::join(stops, ", ")));
  }
}

void warn_of_other_ids(const Tokenizer& tokenizer, const LanguageModel& model,
                       const std::string& folder) {
  if (loads_alike(tokenizer, folder)) return;
  print_message(
      "warning: for a {0} model transformers builds that family's tokenizer, which gives other ids "
      "than this "
      "one. Load it with PreTrainedTokenizerFast, or train with a tokenizer of {0} or as llama.\n",
      shape_of(model).type);
}

/// A run with model.quantize has two bases, and the export says which it takes.
void choose_base(const apps::SavedModel& saved, const ExportOptions& options) {
  const Quantization format = quantization_of(*saved.model);
  if (format == Quantization::none) return;
  if (options.adapter) {
    print_message(
        "note: the adapter was trained on its base in {}; on any other form of that base it "
        "computes slightly otherwise\n",
        to_string(format));
  } else if (!options.original_base) {
    print_message(
        "note: the export holds the base as {} has rounded it, and so computes what the run did; "
        "--base original takes the base as it came\n",
        to_string(format));
  } else if (restore_unquantized(*saved.model)) {
    print_message(
        "note: the export holds the original base, and the run was trained on that base in {}\n",
        to_string(format));
  } else {
    fail<InputError>("{} holds only the quantized weights of its base. Leave --base out.",
                     saved.folder);
  }
}

void export_gguf(const apps::SavedModel& saved, const Tokenizer& tokenizer, const std::string& file,
                 const ExportOptions& options, const std::vector<Token>& stops_of_base) {
  if (classifier_head_of(*saved.model) != nullptr)
    fail<InputError>(
        "{} trained a classifier, which is not written as GGUF. Export it to a folder.",
        saved.folder);
  const GgufType type = options.q8_0                       ? GgufType::q8_0
                        : options.dtype == DType::float16  ? GgufType::fp16
                        : options.dtype == DType::bfloat16 ? GgufType::bf16
                                                           : GgufType::fp32;
  const Claim claim(file);
  if (!options.adapter) return save_gguf(*saved.model, tokenizer, file, type);
  const AdapterOnBase adapter = adapter_to_export(saved);
  save_gguf_adapter(*saved.model, adapter.contents, file, type);
  print_message(
      "note: llama.cpp takes the adapter with --lora, beside a GGUF file of {}, whose chat "
      "template{} it uses\n",
      adapter.base, stop_tokens_of(*saved.model) == stops_of_base ? "" : " and stop tokens");
}

}  // namespace

void export_model(const std::string& model, const std::string& folder,
                  const ExportOptions& options) {
  const bool is_gguf = names_gguf(folder);
  if (options.q8_0 && !is_gguf)
    fail<InputError>("only GGUF has the type q8_0. End the name in .gguf, or choose another type.");
  require_free(folder);  // before the model is read, which takes long
  const apps::SavedModel saved = apps::read_saved_model(model, options.step);
  const auto tokenizer =
      with_class_named(apps::tokenizer_as_trained(saved.folder, saved.model->vocab()));
  const std::vector<Token> stops_of_base = stop_tokens_of(*saved.model);
  add_stop_tokens(*saved.model, apps::end_tokens_of(*tokenizer, {}));
  choose_base(saved, options);
  if (is_gguf) return export_gguf(saved, *tokenizer, folder, options, stops_of_base);
  const SaveOptions saving{.dtype = options.dtype, .tokenizer = tokenizer.get()};
  fill_folder(folder, [&] {
    if (options.adapter) return export_adapter(saved, folder, saving, stops_of_base);
    save_pretrained(*saved.model, folder, saving);
  });
  if (!options.adapter) warn_of_other_ids(*tokenizer, *saved.model, folder);
}

}  // namespace lockstep
