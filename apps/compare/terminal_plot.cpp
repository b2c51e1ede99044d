#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "apps/compare/chart.hpp"
#include "data/text/utf8.hpp"

namespace lockstep::apps {
namespace {

constexpr int kMargin = 10;
constexpr int kLossRows = 12;
constexpr int kGapRows = 7;
// A braille character has two by four dots.
constexpr int kDotsWide = 2;
constexpr int kDotsHigh = 4;
constexpr uint8_t kDotBits[kDotsHigh][kDotsWide] = {{1, 8}, {2, 16}, {4, 32}, {64, 128}};

std::string letter_of(size_t run) { return {static_cast<char>('a' + run % 26)}; }

std::string in_colour_of(size_t run, const std::string& text) {
  constexpr int kColours[] = {34, 33, 32, 35, 36, 31};
  return fmt::format("\033[{}m{}\033[0m", kColours[run % std::size(kColours)], text);
}

class Canvas {
 public:
  Canvas(int columns, int rows)
      : columns_(columns), rows_(rows), cells_(size_t{1} * columns * rows) {}

  int dot_column(double x) const { return nearest(x, columns_ * kDotsWide); }
  int dot_row(double y) const { return nearest(1 - y, rows_ * kDotsHigh); }

  void draw(const Chart::Line& line) {
    for (size_t i = 0; i < line.places.size(); ++i) {
      const Chart::Place from = line.places[i == 0 ? 0 : i - 1];
      const Chart::Place to = line.places[i];
      const int dots = std::max({std::abs(dot_column(to.x) - dot_column(from.x)),
                                 std::abs(dot_row(to.y) - dot_row(from.y)), 1});
      for (int dot = 0; dot <= dots; ++dot) {
        const double share = static_cast<double>(dot) / dots;
        mark(dot_column(std::lerp(from.x, to.x, share)), dot_row(std::lerp(from.y, to.y, share)),
             line.run);
      }
    }
  }

  std::string row_text(int row, bool graphics) const {
    std::string text;
    for (int column = 0; column < columns_; ++column) {
      text += cells_[row * columns_ + column].text(graphics);
    }
    return text.erase(text.find_last_not_of(' ') + 1);
  }

 private:
  struct Cell {
    uint8_t dots = 0;
    size_t run = 0;
    bool is_shared = false;

    std::string text(bool graphics) const {
      if (dots == 0) return " ";
      if (!graphics) return is_shared ? "*" : letter_of(run);
      constexpr char32_t kBlankBraille = 0x2800;
      std::string braille;
      utf8::append(braille, kBlankBraille + dots);
      return is_shared ? braille : in_colour_of(run, braille);
    }
  };

  static int nearest(double position, int count) {
    return static_cast<int>(std::lround(std::clamp(position, 0.0, 1.0) * (count - 1)));
  }

  void mark(int x, int y, size_t run) {
    Cell& cell = cells_[y / kDotsHigh * columns_ + x / kDotsWide];
    cell.is_shared |= cell.dots != 0 && cell.run != run;
    cell.run = run;
    cell.dots |= kDotBits[y % kDotsHigh][x % kDotsWide];
  }

  int columns_;
  int rows_;
  std::vector<Cell> cells_;
};

std::string draw(const Chart& chart, int columns, int rows, bool graphics) {
  Canvas canvas(columns, rows);
  for (const Chart::Line& line : chart.lines) canvas.draw(line);
  std::vector<std::string> labels(rows);
  for (const auto& [y, label] : chart.y_ticks) labels[canvas.dot_row(y) / kDotsHigh] = label;

  std::string text = fmt::format("{:{}}{}\n", "", kMargin, chart.title);
  for (int row = 0; row < rows; ++row) {
    text += fmt::format("{:>{}} |{}\n", labels[row], kMargin - 2, canvas.row_text(row, graphics));
  }
  std::string axis;
  for (const auto& [x, label] : chart.x_ticks) {
    const size_t column =
        std::min<size_t>(canvas.dot_column(x) / kDotsWide, columns - label.size());
    if (!axis.empty() && column <= axis.size()) continue;
    axis.resize(column, ' ');
    axis += label;
  }
  return text + fmt::format("{:>{}}{}\n{:{}}{}\n", "+", kMargin, std::string(columns, '-'), "",
                            kMargin, axis);
}

}  // namespace

std::string terminal_plot(const Study& study, int columns, bool graphics) {
  const int width = std::clamp(columns - kMargin - 1, 20, 140);
  std::string text;
  for (const Chart& chart : make_charts(study, width * kDotsWide)) {
    text += draw(chart, width, text.empty() ? kLossRows : kGapRows, graphics);
  }
  for (size_t run = 0; run < study.curves.size(); ++run) {
    text += fmt::format("{:{}}{} {}\n", "", kMargin,
                        graphics ? in_colour_of(run, "--") : letter_of(run),
                        printable(study.curves[run].name));
  }
  return text + fmt::format("{:{}}{} several runs\n", "", kMargin, graphics ? "--" : "*");
}

}  // namespace lockstep::apps
