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
  const auto evaluated = std::find_if(
      lines.rbegin(), lines.rend(), [](const auto& line) { return line.test_loss || line.validation_loss; });
  MetricLine latest = evaluated == lines.rend() ? lines.back() : *evaluated;
  latest.train_loss = lines.back().train_loss;
  return latest;
}

/// A finished run may have been evaluated again on another test set, which only its summary shows.
void take_summary(const Json& summary, RunHistory& run) {
  run.state = Ending::finished;
  run.steps = *count_in(summary, "steps");
  run.samples_per_second = number_in(summary, "samples_per_second");
  run.best_step = count_in(summary, "best_step");
  run.test_majority_share = number_in(summary, "test_majority_share");
  for (const Json& name : summary.contains("classes") ? summary["classes"] : Json::array())
    run.classes.push_back(name.is_string() ? name.get<std::string>() : "");
  const Json teams = summary.value("teams", Json());
  if (!teams.is_array()) return;
  run.results.clear();
  for (Json team : teams) {
    if (!team.is_object()) team = Json::object();
    team.update({{"step", run.steps},
                 {"team", run.results.size()},
                 {"ensemble", summary.value("ensemble", Json())},
                 {"disagreement", summary.value("disagreement", Json())}});
    run.results.push_back(metric_line_of(team).value());
  }
}

}  // namespace

RunHistory read_run_history(const std::string& folder) {
  const std::vector<MetricLine> lines = parse_metrics(read_file(folder + "/" + kMetricsName).value_or(""));
  std::map<Index, std::vector<MetricLine>> by_team;
  for (const MetricLine& line : lines) by_team[line.team].push_back(line);

  RunHistory run{.launches = read_launches(folder), .steps = lines.empty() ? 0 : lines.back().step};
  for (auto& [team, own] : by_team) {
    run.results.push_back(latest_figures(own));
    run.teams.push_back(std::move(own));
  }
  run.sites = SiteRecord::read(folder);
  if (run.sites && run.launches.empty()) run.state = Ending::stopped;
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
  std::vector<std::size_t> indices;
  for (std::size_t i = 0; i < runs.front().options.size(); ++i) {
    const auto differs = [&](const RunHistory& run) { return run.options.at(i) != runs.front().options[i]; };
    if (std::ranges::any_of(runs, differs)) indices.push_back(i);
  }
  return indices;
}

}  // namespace codistill
