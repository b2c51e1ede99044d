// Exports that meet at one folder or GGUF file.
#include <future>

#include "runtime/io/file.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"

namespace lockstep::testing::export_claim_test {
namespace {

namespace fs = std::filesystem;

struct Exporting : Workspace {
  Exporting() { expect("train base.yaml model.type=llama data.tokenizer=bytes --out run"); }

  int64_t entries_in(const std::string& folder) const {
    return std::distance(fs::directory_iterator(path() / folder), fs::directory_iterator());
  }
};

TEST_CASE_METHOD(Exporting, "an export leaves alone what another has claimed") {
  fs::create_directory(path() / "folder");
  fs::create_directory(path() / "files");
  write("files/model.gguf.partial", "begun");
  {
    const File folder_lock = File::open_log(path() / "folder/.export-lock");
    const File file_lock = File::open_log(path() / "files/model.gguf.export-lock");
    REQUIRE(folder_lock.try_lock());
    REQUIRE(file_lock.try_lock());
    CHECK_THAT(expect("export run folder", 2).err, mentions("is taken"));
    CHECK_THAT(expect("export run files/model.gguf", 2).err, mentions("is taken"));
    CHECK(entries_in("folder") == 1);
    CHECK(entries_in("files") == 2);
    CHECK(read("files/model.gguf.partial") == "begun");
  }
  // What is left now is what a killed export leaves.
  expect("export run folder");
  expect("export run files/model.gguf");
  CHECK_FALSE(fs::exists(path() / "folder/.export-lock"));
  CHECK(entries_in("files") == 1);

  CHECK_THAT(expect("export run failed --adapter", 2).err, mentions("no adapter"));
  CHECK_FALSE(fs::exists(path() / "failed"));
}

TEST_CASE_METHOD(Exporting, "an export never replaces a file") {
  write("model.gguf", "mine");
  fs::create_symlink("model.gguf", path() / "link.gguf");
  for (const std::string target : {"model.gguf", "link.gguf"}) {
    CHECK_THAT(expect("export run " + target, 2).err, mentions("never overwrites"));
    CHECK(read(target) == "mine");
  }
}

TEST_CASE_METHOD(Exporting, "of two exports at once, one is whole and the other is refused") {
  for (const std::string target : {"folder", "model.gguf"}) {
    expect("export run alone/" + target);
    auto other = std::async(std::launch::async, [&] { return run("export run both/" + target); });
    const int first = run("export run both/" + target).status;
    const int second = other.get().status;
    CHECK(std::min(first, second) == 0);
    CHECK(std::max(first, second) == 2);
  }
  CHECK(entries_in("both") == 2);
  CHECK(entries_in("both/folder") == entries_in("alone/folder"));
  for (const std::string file : {"folder/model.safetensors", "model.gguf"})
    CHECK((read("both/" + file) == read("alone/" + file)));
}

}  // namespace
}  // namespace lockstep::testing::export_claim_test
