// What the terminal's plot and the SVG picture share.
#pragma once

#include "apps/compare/study.hpp"

namespace lockstep::apps {

/// Lines through places whose coordinates run from 0 to 1, rightwards and upwards.
struct Chart {
  struct Place {
    double x = 0;
    double y = 0;
  };
  struct Line {
    size_t run = 0;
    std::vector<Place> places;
  };
  struct Tick {
    double position = 0;
    std::string label;
  };

  std::string title;
  std::vector<Line> lines;
  std::vector<Tick> x_ticks;
  std::vector<Tick> y_ticks;
};

/// The losses, their gaps to the first run if there are any, and the named metrics. A line keeps
/// only its lowest and highest place in each of `resolution` columns, so a spike shows however long
/// the run.
std::vector<Chart> make_charts(const Study& study, int resolution);

}  // namespace lockstep::apps
