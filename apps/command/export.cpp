#include "apps/command/command.hpp"
#include "lockstep/apps/language_modeling.hpp"

namespace lockstep::command {
namespace {

using Use = Option::Use;

int handle_export(const Arguments& arguments) {
  ExportOptions options{.adapter = arguments.has("--adapter")};
  for (const DType dtype : {DType::bfloat16, DType::float16}) {
    if (arguments.text("--dtype") == to_string(dtype)) options.dtype = dtype;
  }
  export_model(arguments.text("RUN"), arguments.text("DIR"), options);
  print_result(arguments.text("DIR") + "\n");
  return 0;
}

const RegisterCommand export_command({
    "export",
    "Write a run's model as a Hugging Face folder",
    {{"RUN", Use::required, "A run folder"},
     {"DIR", Use::required, "A new or empty folder"},
     {"--adapter", Use::flag, "Write a LoRA run's adapter for PEFT, instead of merging it"},
     {"--dtype", Use::optional, "The type of the stored weights",
      ValueType::one_of({"fp32", "bf16", "fp16"}), "fp32"}},
    handle_export,
});

}  // namespace
}  // namespace lockstep::command
