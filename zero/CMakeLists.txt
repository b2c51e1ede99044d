lockstep_folder(zero USES nn dist ROOMS storage sharding comm step checkpoint plan .
                LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json)
