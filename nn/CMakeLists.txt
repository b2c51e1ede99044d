lockstep_folder(nn USES autograd LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json
                PkgConfig::pcre2 PkgConfig::utf8proc)
target_include_directories(lockstep_nn SYSTEM PRIVATE ${curl_INCLUDE_DIRS})
