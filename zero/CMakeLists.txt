lockstep_folder(zero USES nn dist LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json)
