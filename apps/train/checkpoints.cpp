#include "apps/train/checkpoints.hpp"

#include "runtime/fail.hpp"

namespace lockstep::apps {
namespace {

const RegisterKeys keys{
    {.name = "checkpoint.every",
     .kind = KeyKind::layout,
     .type = ValueType::one_of({"none"}),
     .default_value = "none",
     .help = "Reserved: this version supports only none.",
     .stands_for_section = true},
};

}  // namespace

bool resume_run(const TrainOptions& options, const Config&, const Task&, Engine&) {
  if (options.resume) fail<InputError>("this version does not support --resume. Start a new run.");
  return false;
}

void save_if_due(const std::string&, const Config&, Engine&, bool) {}

void load_run_weights(const std::string& folder, ModuleBase&) {
  fail<InputError>("{} holds no weights: this version does not save them.", folder);
}

}  // namespace lockstep::apps
