lockstep_folder(apps USES zero LINKS yaml-cpp::yaml-cpp nlohmann_json::nlohmann_json)
