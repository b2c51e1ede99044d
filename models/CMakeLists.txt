lockstep_folder(models USES nn data ROOMS . hub layers decoders families formats gguf generation
                LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json PkgConfig::pcre2
                      PkgConfig::utf8proc)
target_include_directories(lockstep_models SYSTEM PRIVATE ${curl_INCLUDE_DIRS})
