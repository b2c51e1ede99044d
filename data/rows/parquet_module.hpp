// Apache Arrow is large, so it sits in a module that is loaded for the first Parquet file.
#pragma once

#include "data/rows/row_reader.hpp"

/// The caller owns the result.
extern "C" [[gnu::visibility("default")]] lockstep::RowReader* lockstep_open_parquet(
    const char* path);
