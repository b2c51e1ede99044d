lockstep_folder(data USES autograd ROOMS text tokenizers jinja chat tokens rows corpus samples images
                LINKS PkgConfig::xxhash nlohmann_json::nlohmann_json PkgConfig::pcre2
                      PkgConfig::utf8proc PkgConfig::zlib PkgConfig::zstd ${LOCKSTEP_CSV_LIBRARY}
                      PkgConfig::png PkgConfig::jpeg
                EXCLUDE "parquet_module")

if(TARGET lockstep_arrow)
  add_library(lockstep_parquet MODULE rows/parquet_module.cpp)
  target_include_directories(lockstep_parquet
    PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(lockstep_parquet PRIVATE lockstep_arrow nlohmann_json::nlohmann_json)
  set_target_properties(lockstep_parquet
    PROPERTIES CXX_VISIBILITY_PRESET hidden LOCKSTEP_UNINSTRUMENTED ON)
  add_dependencies(lockstep lockstep_parquet)
endif()
