// What the examples share: their command line, their last line of output, and a small network.
#pragma once

#include <cstdio>
#include <lockstep/lockstep.hpp>
#include <map>

namespace example {

using namespace lockstep;

/// An example's flags and their defaults.
using Flags = std::map<std::string, std::string>;

inline int64_t integer(const Flags& flags, const std::string& name, int64_t least) {
  const ValueType type = ValueType::integer(least, INT32_MAX);
  if (const auto parsed = type.parse(flags.at(name), "")) return std::stoll(*parsed);
  throw InputError(name + " is '" + flags.at(name) + "', but must be " + type.description);
}

/// Runs `body` on every rank, alone or under mpirun.
inline int run(int argc, char** argv, Flags flags,
               const std::function<void(const Flags&, const Layout&)>& body) {
  flags.merge(Flags{{"--stage", "0"}, {"--device", "cpu"}});
  return run_job(argc, argv, {}, [&] {
    for (int i = 1; i < argc; i += 2) {
      if (i + 1 == argc || !flags.contains(argv[i])) {
        std::string usage = "the options are";
        for (const auto& [name, value] : flags) usage += " [" + name + " '" + value + "']";
        throw InputError(usage);
      }
      flags[argv[i]] = argv[i + 1];
    }
    const std::string& device = flags["--device"];
    if (device != "cpu" && device != "cuda") throw InputError("--device must be cpu or cuda");
    set_default_device(device == "cuda" ? Device::cuda : Device::cpu);
    body(flags, {.stage = static_cast<int>(integer(flags, "--stage", 0))});
    return 0;
  });
}

inline void log(const char* name, const StepResult& result) {
  if (rank() != 0 || result.step % 50 != 0) return;
  std::fprintf(stderr, "%s: step %ld, loss %.4f\n", name, result.step, result.loss);
}

inline void print_json(const std::map<std::string, double>& figures, const std::string& hash) {
  if (rank() != 0) return;
  std::printf("{");
  for (const auto& [name, value] : figures) std::printf("\"%s\": %.9g, ", name.c_str(), value);
  std::printf("\"weights_hash\": \"%s\"}\n", hash.c_str());
}

/// Linear layers between the given widths, with SiLU between them.
struct Mlp : Sequential {
  explicit Mlp(const std::vector<int64_t>& widths) {
    for (size_t i = 1; i < widths.size(); ++i) {
      if (i > 1) add<SiLU>();
      add<Linear>(widths[i - 1], widths[i]);
    }
  }
};

inline Tensor accuracy(const Tensor& logits, const Tensor& labels) {
  return (argmax(logits, 1) == labels).to(DType::float32).mean();
}

}  // namespace example
