#pragma once

#include "lockstep/apps/trainer.hpp"

namespace lockstep {

/// The `lockstep` command. It prints any failure, and returns the status for `main`.
int run_command(int argc, char** argv);

/// The same command for a model and data of your own, without the subcommands that are about text:
///
///   int main(int argc, char** argv) { return run_command(argc, argv, make_task); }
///
/// `make_task` may read the keys under `model` and `data`. Setting one that it does not read is
/// refused.
int run_command(int argc, char** argv, const TaskFactory& make_task);

}  // namespace lockstep
