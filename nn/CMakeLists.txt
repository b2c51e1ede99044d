lockstep_folder(nn USES autograd LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json)
target_include_directories(lockstep_nn SYSTEM PRIVATE ${curl_INCLUDE_DIRS})
