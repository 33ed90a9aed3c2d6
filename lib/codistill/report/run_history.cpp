#include "codistill/report/run_history.hpp"

#include <map>

#include "codistill/core/error.hpp"
#include "codistill/core/json.hpp"
#include "codistill/storage/run_files.hpp"

namespace codistill {
namespace {

/// A job renews its lock twice a second. The rest allows for clocks that differ, and for caches.
bool is_in_use(const std::string& folder) {
  constexpr double kStaleSeconds = 60;
  try {
    return seconds_since_modified(folder + "/" + kLockName) < kStaleSeconds;
  } catch (const Error&) {
    return false;
  }
}

MetricLine latest_figures(const std::vector<MetricLine>& lines) {
  const auto scored = std::find_if(lines.rbegin(), lines.rend(),
                                   [](const auto& line) { return line.test_loss || line.validation_loss; });
  MetricLine latest = scored == lines.rend() ? lines.back() : *scored;
  latest.train_loss = lines.back().train_loss;
  return latest;
}

/// A finished run may have been scored again on another test set, which only its summary shows.
void take_summary(const Json& summary, RunHistory& run) {
  run.state = Ending::finished;
  run.steps = *count_in(summary, "steps");
  run.samples_per_second = number_in(summary, "samples_per_second");
  run.best_step = count_in(summary, "best_step");
  const Json teams = summary.value("teams", Json());
  if (!teams.is_array()) return;
  const Json ensemble = summary.value("ensemble", Json());
  run.results.clear();
  for (const Json& team : teams) {
    run.results.push_back({.step = run.steps,
                           .team = std::ssize(run.results),
                           .train_loss = number_in(team, "train_loss"),
                           .test_loss = number_in(team, "test_loss"),
                           .test_accuracy = number_in(team, "test_accuracy"),
                           .validation_loss = number_in(team, "validation_loss"),
                           .validation_accuracy = number_in(team, "validation_accuracy"),
                           .ensemble_loss = number_in(ensemble, "test_loss"),
                           .ensemble_accuracy = number_in(ensemble, "test_accuracy"),
                           .disagreement = number_in(summary, "disagreement")});
  }
}

}  // namespace

RunHistory read_run_history(const std::string& folder) {
  Pulse pulse;
  const std::vector<MetricLine> lines =
      parse_metrics(read_file(folder + "/" + kMetricsName).value_or(""), pulse);
  std::map<Index, std::vector<MetricLine>> by_team;
  for (const MetricLine& line : lines) by_team[line.team].push_back(line);

  RunHistory run{.launches = read_launches(folder), .steps = lines.empty() ? 0 : lines.back().step};
  for (auto& [team, own] : by_team) {
    run.results.push_back(latest_figures(own));
    run.teams.push_back(std::move(own));
  }
  if (is_in_use(folder)) run.state = Ending::running;
  if (!run.launches.empty()) {
    Launch& last = run.launches.back();
    if (last.ending == Ending::running) {
      last.ending = run.state;
      mark_last_sign_of_life(last, folder, lines);
    }
    run.state = last.ending;
    run.steps = last.last_step.value_or(run.steps);
  }
  const Json summary = Json::parse(read_file(folder + "/" + kSummaryName).value_or(""), nullptr, false);
  if (count_in(summary, "steps")) take_summary(summary, run);
  return run;
}

std::vector<std::size_t> differing_options(const std::vector<RunHistory>& runs) {
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < runs.front().options.size(); ++i) {
    const auto differs = [&](const RunHistory& run) { return run.options.at(i) != runs.front().options[i]; };
    if (std::any_of(runs.begin(), runs.end(), differs)) places.push_back(i);
  }
  return places;
}

}  // namespace codistill
