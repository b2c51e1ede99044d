#include "apps/command/command.hpp"
#include "apps/doctor/checks.hpp"
#include "lockstep/apps/version.hpp"
#include "lockstep/dist/mpi.hpp"
#include "lockstep/runtime/device_info.hpp"
#include "runtime/fail.hpp"

namespace lockstep::command {
namespace {

constexpr int kCheckFailed = 3;

void print_row(const std::string& label, const std::string& text) {
  print_result(fmt::format("{:<12}{}\n", label, text));
}

bool passes(const apps::Check& check) {
  constexpr std::pair<DType, double> kTolerances[] = {
      {DType::float32, 2e-5}, {DType::bfloat16, 2e-2}, {DType::float16, 3e-3}};
  bool passed = true;
  std::string errors;
  for (const auto& [dtype, tolerance] : kTolerances) {
    try {
      const double error = check.error(dtype);
      passed &= error <= tolerance;
      errors += fmt::format("  {} {:.1e}", dtype, error);
    } catch (const Error& failure) {
      passed = false;
      errors += fmt::format("  {}: {}", dtype, failure.what());
    }
  }
  print_row("  " + check.name, (passed ? "ok    " : "FAILED") + errors);
  return passed;
}

int handle_doctor(const Arguments&) {
  print_row("build", fmt::format("Lockstep {}, compiler {}", version(), __VERSION__));
  print_row("mpi", describe_mpi());
  bool passed = true;
  for (const Device device : {Device::cpu, Device::cuda}) {
    const DeviceInfo info = device_info(device);
    if (!info.problem.empty()) {
      print_row(to_string(device), "not usable: " + info.problem);
      continue;
    }
    print_row(to_string(device), info.name);
    print_row("",
              device == Device::cpu ? fmt::format("{} threads", num_threads()) : info.libraries);
    set_default_device(device);
    for (const apps::Check& check : apps::back_end_checks()) passed &= passes(check);
  }
  return passed ? 0 : kCheckFailed;
}

const RegisterCommand doctor_command({
    "doctor",
    "Show the build, the devices and the libraries, and check each back end",
    {},
    handle_doctor,
    Serves::any_task,
});

}  // namespace
}  // namespace lockstep::command
