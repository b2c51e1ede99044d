lockstep_folder(data USES autograd ROOMS text tokenizers jinja chat tokens rows samples
                LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json PkgConfig::pcre2
                      PkgConfig::utf8proc)
