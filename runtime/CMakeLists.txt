lockstep_folder(runtime LINKS Threads::Threads PkgConfig::xxhash nlohmann_json::nlohmann_json)
