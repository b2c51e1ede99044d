// Each example learns, and ends with the same bits alone at stage 0 and on three ranks at stage 3.
#include <nlohmann/json.hpp>

#include "lockstep/data/image.hpp"
#include "tests/dist/launching.hpp"
#include "tests/support/catch.hpp"

namespace lockstep::testing::examples_test {
namespace {

using Json = nlohmann::json;

Command example(const std::string& name) { return {binary_dir() / "bin/examples" / name}; }

Json last_line(const Command& command) {
  Process process(command);
  const int status = process.wait();
  INFO(process.err());
  REQUIRE(status == 0);
  const std::string out = process.out();
  return Json::parse(out.substr(out.rfind('{')));
}

Json run_alike(const std::string& name, const Command& flags = {}) {
  Json alone = last_line(example(name) + flags + Command{"--stage", "0"});
  const Command launcher = dist::built_with_mpi() ? mpirun(3) : Command{};
  CHECK(last_line(launcher + example(name) + flags + Command{"--stage", "3"}).dump() ==
        alone.dump());
  CHECK(alone.at("weights_hash").get<std::string>().size() >= 16);
  return alone;
}

double figure(const Json& result, const char* name) { return result.at(name); }

TEST_CASE("two_losses learns both of its tasks") {
  const Json result = run_alike("two_losses");
  CHECK(figure(result, "distance_error") < 0.1);  // the best constant gives 0.52
  CHECK(figure(result, "accuracy") > 0.95);
}

TEST_CASE("gan covers the curve") {
  const Json result = run_alike("gan");
  CHECK(figure(result, "off_curve") < 0.3);  // an untrained generator gives about 1
  CHECK(figure(result, "spread") == Approx(0.87).margin(0.2));
}

TEST_CASE("distillation teaches the student") {
  const Json result = run_alike("distillation");
  CHECK(figure(result, "teacher_accuracy") > 0.95);
  CHECK(figure(result, "student_accuracy") > 0.95);
}

TEST_CASE("two_towers finds the items of captions that it has not seen") {
  CHECK(figure(run_alike("two_towers"), "retrieval_accuracy") > 0.8);  // chance gives 0.002
}

TEST_CASE("custom_op fits the wave") {
  const Json result = run_alike("custom_op");
  CHECK(figure(result, "loss_before") > 0.4);
  CHECK(figure(result, "loss_after") < 0.02);
}

TEST_CASE("architecture_search finds that stripes need a convolution, in flat memory") {
  const Json result = run_alike("architecture_search");
  CHECK(figure(result, "accuracy") > 0.8);
  CHECK(figure(result, "convolution_odds") > 0.8);  // 0.5 at first
  CHECK(figure(result, "memory_growth") == 0);
}

TEST_CASE("architecture_search reads files in CIFAR-10's format") {
  std::string records;
  for (int image = 0; image < 40; ++image) {
    const int label = image * image % 41 % 3;  // the plane that is lit
    records += static_cast<char>(label);
    for (int plane = 0; plane < 3; ++plane) records.append(1024, plane == label ? '\xF0' : '\x10');
  }
  const ScratchDir folder;
  for (int i = 1; i <= 5; ++i) folder.write("data_batch_" + std::to_string(i) + ".bin", records);
  const Command command =
      example("architecture_search") + Command{"--data", folder.path(), "--steps", "40"};

  folder.write("test_batch.bin", records.substr(1));
  Process refused(command);
  CHECK(refused.wait() == 2);
  CHECK_THAT(refused.err(), mentions("test_batch.bin"));

  folder.write("test_batch.bin", records);
  CHECK(figure(last_line(command), "accuracy") > 0.9);
}

TEST_CASE("bert starts with the loss of `transformers`, and learns") {
  const std::filesystem::path bert = source_dir() / "tests/fixtures/bert";  // a tiny one
  const Json expected = Json::parse(read_whole_file(bert / "expected.json"));
  std::string lines = "\xEF\xBB\xBF";
  for (int i = 0; i < 10; ++i)
    lines += "1\t" + expected["uncased"][0]["text"].get<std::string>() + "\r\n\r\n";
  const ScratchDir folder;
  const Command flags{"--model", bert, "--data", folder.write("texts.tsv", lines)};
  const double first = figure(last_line(example("bert") + flags + Command{"--steps", "0"}), "loss");
  CHECK(first == Approx(figure(expected, "loss_of_first_text")).epsilon(1e-5));
  CHECK(figure(last_line(example("bert") + flags), "loss") < first * 0.99);
  run_alike("bert", {"--model", bert, "--steps", "3"});  // with padding
}

TEST_CASE("diffusion learns from a folder of images, and draws") {
  const ScratchDir folder;
  const std::filesystem::path data = folder.path() / "data", out = folder.path() / "drawn.png";
  std::filesystem::create_directory(data);
  for (const char* name : {"rgb.png", "l.jpg"})
    std::filesystem::copy(source_dir() / "tests/fixtures/pictures" / name, data);
  const Json result = run_alike(
      "diffusion", {"--width", "8", "--batch", "4", "--steps", "40", "--data", data, "--out", out});
  CHECK(figure(result, "averaged_loss") < 0.8);  // a guess of zeros gives 1
  CHECK(figure(result, "averaged_loss") != figure(result, "loss"));
  CHECK(read_image(out).shape() == Shape{3, 32, 8 * 32});
}

TEST_CASE("an example refuses a bad option") {
  for (const Command& flags : {Command{"--stage"}, Command{"--stage", "x"}, Command{"--stage", "4"},
                               Command{"--stag", "1"}}) {
    Process process(example("two_losses") + flags);
    CHECK(process.wait() == 2);
    CHECK_THAT(process.err(), mentions("stage"));
  }
}

}  // namespace
}  // namespace lockstep::testing::examples_test
