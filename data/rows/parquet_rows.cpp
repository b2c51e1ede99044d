#include "data/rows/parquet_module.hpp"
#include "runtime/fail.hpp"
#include "runtime/modules.hpp"

namespace lockstep {
namespace {

std::unique_ptr<RowReader> open_parquet(const std::string& path, const ColumnNames& /*columns*/) {
  std::string why;
  void* const entry =
      load_module(beside_library("liblockstep_parquet.so"), "lockstep_open_parquet", false, why);
  if (entry == nullptr) {
    fail<InputError>(
        "cannot read {}, since the Parquet module is missing ({}). Install the package "
        "lockstep-parquet, or build with Apache Arrow as docs/installing.md says.",
        path, why);
  }
  return std::unique_ptr<RowReader>(
      reinterpret_cast<decltype(&lockstep_open_parquet)>(entry)(path.c_str()));
}

const RegisterRowFormat parquet_format({.endings = {".parquet", ".pq"}, .open = open_parquet});

}  // namespace
}  // namespace lockstep
