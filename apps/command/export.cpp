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
  ExportOptions options{.adapter = arguments.has("--adapter"), .step = arguments.text("--step")};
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
    "Write a run's model as a Hugging Face folder",
    {{"RUN", Use::required, "A run folder"},
     {"DIR", Use::required, "A new or empty folder"},
     {"--adapter", Use::flag, "Write a LoRA run's adapter for PEFT, instead of merging it"},
     {"--dtype", Use::optional, "The type of the stored weights (default: fp32)",
      ValueType::one_of({"fp32", "bf16", "fp16"})},
     step_option()},
    handle_export,
});

}  // namespace
}  // namespace lockstep::command
