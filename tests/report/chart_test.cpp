#include "codistill/report/page/chart.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

namespace codistill::html {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(Chart, AFewTicksEncloseAnyRange) {
  std::mt19937 random(2);
  std::uniform_real_distribution<double> power(-20, 20);
  for (int trial = 0; trial < 2000; ++trial) {
    const double low = trial % 5 == 0 ? 0 : std::pow(10, power(random));
    const double high = trial % 7 == 0 ? low : low + std::pow(10, power(random));
    const std::vector<double> ticks = round_ticks(low, high);
    SCOPED_TRACE(::testing::Message() << low << " to " << high);
    ASSERT_THAT(ticks.size(), ::testing::AllOf(::testing::Ge(2), ::testing::Le(8)));
    EXPECT_LT(ticks.front(), ticks.back());
    EXPECT_LE(ticks.front(), low * (1 + 1e-12));
    EXPECT_GE(ticks.back(), high * (1 - 1e-12));
  }
}

TEST(Chart, ThinningTakesTheMeansOfEqualStretches) {
  std::vector<Point> points(1000);
  for (int i = 0; i < 1000; ++i) points[i] = {i + 1.0, i % 2 == 0 ? 3.0 : 5.0};
  const std::vector<Point> means = thinned(points, 10);
  ASSERT_EQ(means.size(), 10);
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(means[i].step, 100 * i + 50.5);
    EXPECT_EQ(means[i].value, 4);
  }
}

TEST(Chart, OddCurvesHaveFinitePositions) {
  const std::vector<std::vector<Point>> curves{{{1, 0}},
                                               {{1, 2}, {2, 2}},
                                               {{1, 1e-38}, {2, 1e38}},
                                               {{1, 1}, {2, NAN}, {3, INFINITY}},
                                               {{0, -1}, {9, 1}}};
  for (const auto& points : curves) {
    const std::string svg = draw({.title = "Loss", .curves = {{"team", "c0", points}}});
    EXPECT_THAT(svg, HasSubstr("<circle"));
    EXPECT_THAT(svg, Not(::testing::ContainsRegex("nan|inf")));
  }
  EXPECT_EQ(draw({.curves = {{"team", "c0", {}}}}), "");
}

}  // namespace
}  // namespace codistill::html
