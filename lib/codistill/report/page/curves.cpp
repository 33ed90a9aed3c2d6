#include "codistill/report/page/sections.hpp"

#include <fmt/core.h>

#include <array>
#include <functional>
#include <map>

#include "codistill/report/page/chart.hpp"
#include "codistill/report/page/html.hpp"

namespace codistill::html {
namespace {

struct Metric {
  const char* title;
  MetricLine::Field of_team;
  MetricLine::Field of_ensemble;
  Quantity quantity = Quantity::loss;
};

constexpr std::array<Metric, 8> kMetrics{{
    {"Training loss", &MetricLine::train_loss, nullptr},
    {"Test loss", &MetricLine::test_loss, &MetricLine::ensemble_loss},
    {"Test accuracy", &MetricLine::test_accuracy, &MetricLine::ensemble_accuracy, Quantity::share},
    {"Validation loss", &MetricLine::validation_loss, nullptr},
    {"Validation accuracy", &MetricLine::validation_accuracy, nullptr, Quantity::share},
    {"Disagreement between teams", nullptr, &MetricLine::disagreement, Quantity::share},
    {"Distillation loss", &MetricLine::distill_loss, nullptr},
    {"Learning rate", &MetricLine::lr, nullptr, Quantity::rate},
}};

std::vector<Point> points_of(const std::vector<MetricLine>& lines, MetricLine::Field field) {
  std::vector<Point> points;
  for (const MetricLine& line : lines) {
    if (field != nullptr && line.*field) points.push_back({static_cast<double>(line.step), *(line.*field)});
  }
  return points;
}

std::vector<Point> ensemble_points(const RunHistory& run, MetricLine::Field field) {
  return run.teams.empty() ? std::vector<Point>() : points_of(run.teams.front(), field);
}

std::vector<Point> mean_points(const RunHistory& run, MetricLine::Field field) {
  std::map<double, std::pair<double, double>> sums;
  for (const auto& lines : run.teams) {
    for (const Point& point : points_of(lines, field)) {
      auto& [sum, count] = sums[point.step];
      sum += point.value;
      ++count;
    }
  }
  std::vector<Point> means;
  means.reserve(sums.size());
  for (const auto& [step, sum] : sums) means.push_back({step, sum.first / sum.second});
  return means;
}

Index last_step_of(const RunHistory& run) {
  Index last = run.steps;
  for (const auto& lines : run.teams) last = std::max(last, lines.back().step);
  return last;
}

/// `frame` has what all the charts share.
std::string charts(Chart frame, std::string legend,
                   const std::function<std::vector<Curve>(const Metric&)>& curves) {
  std::string figures;
  for (const Metric& metric : kMetrics) {
    frame.title = metric.title;
    frame.quantity = metric.quantity;
    frame.curves = curves(metric);
    figures += draw(frame);
  }
  if (figures.empty()) return "<p>No step has been logged yet.</p>\n";
  if (!frame.restarts.empty()) legend += key("restart", "upright");
  return fmt::format("<div class='legend'>{}</div>\n<div class='charts'>\n{}</div>\n", legend, figures);
}

}  // namespace

std::string key(const std::string& label, const std::string& style) {
  return fmt::format("<span class='key {}'>{}</span>", style, escaped(label));
}

std::string curves_of_teams(const RunHistory& run) {
  Chart frame{.last_step = last_step_of(run)};
  for (std::size_t i = 1; i < run.launches.size(); ++i) frame.restarts.push_back(run.launches[i].first_step);
  const auto name = [&](std::size_t team) { return fmt::format("team {}", run.teams[team].front().team); };
  std::string legend;
  for (std::size_t team = 0; team < run.teams.size(); ++team) legend += key(name(team), palette(team));
  if (!ensemble_points(run, &MetricLine::ensemble_loss).empty()) legend += key("ensemble", "plain dashed");

  return charts(frame, legend, [&](const Metric& metric) -> std::vector<Curve> {
    if (metric.of_team == nullptr) return {{"all teams", "plain", ensemble_points(run, metric.of_ensemble)}};
    if (metric.of_team == &MetricLine::lr)
      return {{"all teams", "plain", ensemble_points(run, metric.of_team)}};
    std::vector<Curve> curves;
    curves.reserve(run.teams.size() + 1);
    for (std::size_t team = 0; team < run.teams.size(); ++team) {
      curves.push_back({name(team), palette(team), points_of(run.teams[team], metric.of_team)});
    }
    curves.push_back({"ensemble", "plain dashed", ensemble_points(run, metric.of_ensemble)});
    return curves;
  });
}

std::string curves_of_runs(const std::vector<RunHistory>& runs) {
  Chart frame;
  std::string legend;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    frame.last_step = std::max(frame.last_step, last_step_of(runs[i]));
    legend += key(runs[i].name, palette(i));
    if (!ensemble_points(runs[i], &MetricLine::ensemble_loss).empty()) {
      legend += key("its ensemble", palette(i) + " dashed");
    }
  }
  return charts(frame, legend, [&](const Metric& metric) {
    std::vector<Curve> curves;
    for (std::size_t i = 0; i < runs.size(); ++i) {
      curves.push_back({runs[i].name, palette(i), mean_points(runs[i], metric.of_team)});
      curves.push_back({runs[i].name + ", all teams",
                        palette(i) + (metric.of_team != nullptr ? " dashed" : ""),
                        ensemble_points(runs[i], metric.of_ensemble)});
    }
    return curves;
  });
}

}  // namespace codistill::html
