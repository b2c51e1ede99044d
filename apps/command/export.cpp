#include "apps/command/data_options.hpp"
#include "apps/text/saved_model.hpp"
#include "lockstep/apps/language_modeling.hpp"
#include "models/config_file.hpp"
#include "models/file_names.hpp"
#include "runtime/fail.hpp"
#include "runtime/messages.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

/// fp32 keeps every bit that was trained, but few expect it of a model that came in 16.
void note_size(const std::string& run) {
  const std::string file = run + "/" + apps::kRunModelFile;
  if (!is_file(file)) return;
  const ConfigFile base = ConfigFile::read(file);
  const std::string type = base.text("dtype", base.text("torch_dtype", ""));
  if (type != "bfloat16" && type != "float16") return;
  print_message(
      "note: the weights are fp32, twice the size of the base model's; --dtype {} gives its type\n",
      type == "bfloat16" ? "bf16" : "fp16");
}

int handle_export(const Arguments& arguments) {
  ExportOptions options{.adapter = arguments.has("--adapter"),
                        .step = arguments.text("--step"),
                        .q8_0 = arguments.text("--dtype") == "q8_0",
                        .original_base = arguments.text("--base") == "original"};
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    if (arguments.text("--dtype") == to_string(dtype)) options.dtype = dtype;
  }
  export_model(arguments.text("RUN"), arguments.text("DIR"), options);
  if (!arguments.has("--dtype") && !options.adapter) note_size(arguments.text("RUN"));
  print_result(arguments.text("DIR") + "\n");
  return 0;
}

const RegisterCommand export_command({
    "export",
    "Write a run's model as a Hugging Face folder or a GGUF file",
    {{"RUN", Use::required, "A run folder; for GGUF also a Hugging Face folder or name"},
     {"DIR", Use::required, "A new or empty folder, or a new FILE.gguf"},
     {"--adapter", Use::flag, "Write a LoRA run's adapter alone, instead of merging it"},
     {"--dtype", Use::optional, "The type of the stored weights; q8_0 only in GGUF (default: fp32)",
      ValueType::one_of({"fp32", "bf16", "fp16", "q8_0"})},
     {"--base", Use::optional, "Of a run with model.quantize: the base to merge into",
      ValueType::one_of({"quantized", "original"}), "quantized"},
     step_option()},
    handle_export,
});

}  // namespace
}  // namespace lockstep::command
