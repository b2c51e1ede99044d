// Loads the page of `compare --html` in Chromium, and uses it through a script added at its end.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/command.hpp"
#include "tests/support/process.hpp"
#include "tests/support/skip.hpp"

namespace lockstep::testing::page_test {
namespace {

using Json = nlohmann::json;

constexpr const char* kProbe = R"(<script>
const seen = { text: document.body.innerText, images: document.images.length, coloured: {} };
for (const canvas of document.querySelectorAll("canvas")) {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  seen.coloured[canvas.id] = data.filter((red, i) => i % 4 === 0 && Math.abs(red - data[i + 2]) > 100).length;
}
const point = (id, handler, share) => {
  const canvas = document.getElementById(id);
  const { left, top, width } = canvas.getBoundingClientRect();
  canvas.setPointerCapture = () => {};
  canvas.dispatchEvent(new PointerEvent(handler, { clientX: left + share * width, clientY: top + 50 }));
  return document.getElementById("tip").innerText;
};
seen.lastLoss = point("loss", "pointermove", 1);
seen.firstRate = point("rate", "pointermove", 0);
point("loss", "pointerdown", 0.4);
point("loss", "pointerup", 0.6);
seen.zoomed = point("loss", "pointermove", 1);
document.body.textContent = "seen:" + encodeURIComponent(JSON.stringify(seen));
</script>)";

std::string find_browser() {
  Process search({"sh", "-c", "command -v chromium || command -v google-chrome"});
  if (search.wait() == 0) return search.out().substr(0, search.out().find('\n'));
  skip_all("install chromium to test the page of compare --html");
}

Json browse(const Workspace& space, std::vector<std::string> arguments) {
  arguments.insert(arguments.end(), {"--html", "page.html"});
  REQUIRE(space.run_words(arguments).status == 1);
  const std::string page = space.read("page.html");
  CHECK_THAT(page, !mentions("http://") && !mentions("https://"));
  // The sandbox cannot start as root. No host name resolves, so the page can use only itself.
  Process browser({find_browser(), "--headless", "--no-sandbox", "--disable-gpu",
                   "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
                   "--user-data-dir=" + (space.path() / "profile").string(),
                   "--window-size=1200,900", "--dump-dom",
                   space.write("probed.html", page + kProbe)});
  REQUIRE(browser.wait() == 0);
  const std::string dom = browser.out();
  INFO(browser.err());
  REQUIRE(dom.find("<body>seen:") != std::string::npos);
  std::string seen;
  for (size_t i = dom.find("seen:") + 5; dom.at(i) != '<'; i += dom[i] == '%' ? 3 : 1) {
    seen +=
        dom[i] == '%' ? static_cast<char>(std::stoi(dom.substr(i + 1, 2), nullptr, 16)) : dom[i];
  }
  return Json::parse(seen);
}

TEST_CASE("the page draws every curve, shows values on hover, and keeps names as text") {
  find_browser();
  const Workspace space;
  const std::string name = "x</script><!--<img src=x>\"\\{{runs}}";
  REQUIRE(space.run("train base.yaml --out plain").status == 0);
  REQUIRE(space.run_words({"train", "base.yaml", "seed=4", "zero.stage=2", "--out", name}).status ==
          0);
  const Json seen = browse(space, {"compare", "plain", name});

  CHECK(seen["images"] == 0);
  CHECK_THAT(seen["text"], mentions("plain and " + name + " differ from step 1") &&
                               mentions("seed\trecipe, likely cause\t0\t4") &&
                               mentions("zero.stage\tlayout, no effect\t0\t2"));
  for (const char* panel : {"loss", "difference", "norm", "rate", "speed", "memory"}) {
    CAPTURE(panel);
    CHECK(seen["coloured"][panel] > 300);
  }
  const double loss = Json::parse(space.read("plain/summary.json"))["final_loss"];
  CHECK_THAT(seen["lastLoss"], mentions(fmt::format("step 6\nplain: {}\n", loss)));
  CHECK_THAT(seen["firstRate"], mentions("step 1\nplain: 0.01\n" + name + ": 0.01"));
}

TEST_CASE("the page takes 100,000 steps, and zooms") {
  const Workspace space;
  std::string log = "step,loss\n";
  for (int step = 1; step < 100'000; ++step) log += fmt::format("{},{}\n", step, step % 7 + 0.5);
  space.write("a.csv", log + "100000,2.25\n");
  space.write("b.csv", log + "100000,nan\n");
  const Json seen = browse(space, {"compare", "a.csv", "b.csv"});
  CHECK(seen["lastLoss"] == "step 100000\na.csv: 2.25\nb.csv: NaN");
  CHECK(std::stoi(seen["zoomed"].get<std::string>().substr(5)) == Approx(57'000).margin(5'000));
}

}  // namespace
}  // namespace lockstep::testing::page_test
