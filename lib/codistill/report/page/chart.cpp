#include "codistill/report/page/chart.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>

#include "codistill/core/text.hpp"
#include "codistill/report/page/html.hpp"

namespace codistill::html {
namespace {

constexpr double kLetterWidth = 7;  // Of a digit, in the widest usual font.
constexpr double kLeastMargin = 46, kRight = 366, kTop = 10, kBottom = 188;
constexpr Index kMostPoints = 240;
constexpr std::size_t kMostDots = 30;

struct Axis {
  std::vector<double> ticks;
  double low, high;
  double from, to;  ///< In the picture.
  bool logarithmic = false;

  double position(double value) const {
    const double share =
        logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
    return from + share * (to - from);
  }
};

Axis value_axis(const std::vector<Curve>& curves, Quantity quantity) {
  double low = INFINITY;
  double high = -INFINITY;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.points) {
      low = std::min(low, point.value);
      high = std::max(high, point.value);
    }
  }
  constexpr double kWideRange = 50;
  if (quantity == Quantity::rate) low = std::min(low, 0.0);
  if (quantity != Quantity::loss || low <= 0 || high < kWideRange * low) {
    const std::vector<double> ticks = round_ticks(low, high);
    return {ticks, ticks.front(), ticks.back(), kBottom, kTop};
  }
  const auto first = static_cast<int>(std::floor(std::log10(low)));
  const auto last = static_cast<int>(std::ceil(std::log10(high)));
  std::vector<double> ticks;
  for (int power = first; power <= last; power += (last - first) / 7 + 1)
    ticks.push_back(std::pow(10, power));
  return {ticks, ticks.front(), std::pow(10, last), kBottom, kTop, true};
}

Axis step_axis(Index last_step, double left) {
  const auto end = static_cast<double>(std::max<Index>(last_step, 1));
  std::vector<double> ticks = round_ticks(0, end);
  std::erase_if(ticks, [&](double tick) { return tick > end || tick != std::round(tick); });
  return {ticks, 0, end, left, kRight};
}

std::string step_label(double step, double last) {
  if (step == 0 || last < 1e4) return format_count(std::llround(step));
  return last < 1e6 ? fmt::format("{:g}k", step / 1e3) : fmt::format("{:g}M", step / 1e6);
}

std::string value_label(double value, Quantity quantity) {
  if (quantity == Quantity::share) return fmt::format("{:.4g}%", 100 * value);
  return fmt::format("{:.5g}", value);
}

std::string draw_frame(const Chart& chart, const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : y.ticks) {
    svg += fmt::format(
        "<path class='grid' d='M{0} {1:.1f}H{2}'/><text x='{3}' y='{1:.1f}' dy='4' "
        "text-anchor='end'>{4}</text>",
        x.from, y.position(tick), kRight, x.from - 5, value_label(tick, chart.quantity));
  }
  for (const double tick : x.ticks) {
    svg += fmt::format(
        "<path class='grid' d='M{0:.1f} {1}v4'/><text x='{0:.1f}' y='{2}' text-anchor='middle'>{3}</text>",
        x.position(tick), kBottom, kBottom + 16, step_label(tick, x.high));
  }
  svg += fmt::format("<text x='2' y='{}'>step</text>", kBottom + 16);
  std::set<long> columns;
  for (const Index step : chart.restarts) columns.insert(std::lround(x.position(static_cast<double>(step))));
  for (const long column : columns)
    svg += fmt::format("<path class='restart' d='M{} {}V{}'/>", column, kTop, kBottom);
  return svg + '\n';
}

std::string draw_curve(const Curve& curve, const Axis& x, const Axis& y, Quantity quantity) {
  std::string line;
  std::string dots;
  for (const auto& [step, value] : curve.points) {
    line += fmt::format("{}{:.1f} {:.1f}", line.empty() ? 'M' : ' ', x.position(step), y.position(value));
    if (curve.points.size() > kMostDots) continue;
    dots += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2.3'><title>{} at step {:.0f}</title></circle>",
                        x.position(step), y.position(value), value_label(value, quantity), step);
  }
  return fmt::format("<g class='curve {}'><title>{}</title><path d='{}'/>{}</g>\n", curve.style,
                     escaped(curve.label), line, dots);
}

}  // namespace

std::vector<Point> thinned(const std::vector<Point>& points, Index most) {
  if (std::ssize(points) <= most) return points;
  const auto [first, last] = std::minmax_element(
      points.begin(), points.end(), [](const Point& a, const Point& b) { return a.step < b.step; });
  const double interval = (last->step - first->step + 1) / static_cast<double>(most);
  std::vector<Point> sums(most);
  std::vector<double> counts(most);
  for (const Point& point : points) {
    const Index at = std::min(static_cast<Index>((point.step - first->step) / interval), most - 1);
    sums[at].step += point.step;
    sums[at].value += point.value;
    ++counts[at];
  }
  std::vector<Point> means;
  for (Index at = 0; at < most; ++at) {
    if (counts[at] > 0) means.push_back({sums[at].step / counts[at], sums[at].value / counts[at]});
  }
  return means;
}

std::vector<double> round_ticks(double low, double high) {
  // A flat curve still needs a scale, and one whose labels differ.
  const double span = std::max({high - low, 2e-3 * std::abs(high), high == low && low == 0 ? 1 : 1e-30});
  const double unit = std::pow(10, std::floor(std::log10(span / 5)));
  double step = 10 * unit;
  for (const double factor : {5, 2, 1}) step = span / (factor * unit) <= 6 ? factor * unit : step;
  const double first = std::floor(low / step);
  const auto count = static_cast<int>(std::max(std::ceil(high / step) - first, 1.0));
  std::vector<double> ticks;
  for (int i = 0; i <= count; ++i) ticks.push_back((first + i) * step);
  return ticks;
}

std::string draw(const Chart& chart) {
  std::vector<Curve> curves;
  for (Curve curve : chart.curves) {
    std::erase_if(curve.points, [](const Point& point) { return !(std::abs(point.value) < 1e100); });
    curve.points = thinned(curve.points, kMostPoints);
    if (!curve.points.empty()) curves.push_back(std::move(curve));
  }
  if (curves.empty()) return "";
  const Axis y = value_axis(curves, chart.quantity);
  double left = kLeastMargin;
  for (const double tick : y.ticks)
    left = std::max(left, 5 + kLetterWidth * static_cast<double>(value_label(tick, chart.quantity).size()));
  const Axis x = step_axis(chart.last_step, left);
  std::string svg = draw_frame(chart, x, y);
  for (const Curve& curve : curves) svg += draw_curve(curve, x, y, chart.quantity);
  return fmt::format(
      "<figure><figcaption>{0}{1}</figcaption><svg viewBox='0 0 380 210' role='img' "
      "aria-label='{0}'>\n{2}</svg></figure>\n",
      escaped(chart.title), y.logarithmic ? " (log scale)" : "", svg);
}

}  // namespace codistill::html
