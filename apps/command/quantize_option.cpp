#include "apps/command/quantize_option.hpp"

#include "apps/text/adaptation.hpp"
#include "lockstep/nn/quantize.hpp"
#include "models/formats/bitsandbytes.hpp"

namespace lockstep::command {

Option quantize_option() {
  return {"--quantize", Option::Use::optional,
          "As model.quantize, for all linear layers (default: a run's own, or none)",
          apps::quantization_type()};
}

void quantize_as_asked(const Arguments& arguments, LanguageModel& model) {
  if (!arguments.has("--quantize")) return;
  const Quantization format = apps::quantization_named(arguments.text("--quantize"));
  if (format != quantization_of(model)) restore_unquantized(model);  // rounding twice loses more
  model.requires_grad_(false);
  quantize_like_source(model, format);
}

}  // namespace lockstep::command
