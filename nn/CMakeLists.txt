lockstep_folder(nn USES autograd LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json)
