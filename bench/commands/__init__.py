"""The subcommands of bench/run."""
