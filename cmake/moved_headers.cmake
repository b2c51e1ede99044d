# A public header keeps its released path for ever. Where one has moved, this writes a header at the
# old path that includes all that it offered.
function(lockstep_moved_header old)
  list(TRANSFORM ARGN REPLACE "(.+)" "#include \"lockstep/\\1.hpp\"")
  list(JOIN ARGN "\n" includes)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/lockstep/${old}.hpp CONTENT
       "// This header has moved. CMake writes this file.\n#pragma once\n\n@includes@\n")
endfunction()

lockstep_moved_header(nn/chat data/chat models/tokenizer_folder)
lockstep_moved_header(nn/corpus data/corpus models/tokenizer_folder)
lockstep_moved_header(nn/dataset data/dataset models/tokenizer_folder)
lockstep_moved_header(nn/generate models/generate)
lockstep_moved_header(nn/hub models/hub)
lockstep_moved_header(nn/micro_batch runtime/micro_batch)
lockstep_moved_header(nn/models/gpt2 models/gpt2)
lockstep_moved_header(nn/models/language_model models/language_model)
lockstep_moved_header(nn/models/llama models/llama)
lockstep_moved_header(nn/models/positions models/positions)
lockstep_moved_header(nn/pretrained models/pretrained)
lockstep_moved_header(nn/shuffle data/shuffle)
lockstep_moved_header(nn/text data/text)
lockstep_moved_header(nn/token_sequence data/token_sequence models/tokenizer_folder)
lockstep_moved_header(nn/tokenizer data/tokenizer models/tokenizer_folder)
