#include "codistill/report/page/sections.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <ctime>
#include <numeric>

#include "codistill/core/text.hpp"
#include "codistill/report/page/html.hpp"

namespace codistill::html {
namespace {

std::string as_count(std::optional<Index> value) { return value ? format_count(*value) : ""; }

std::string as_time(double seconds) {
  return seconds < 1 ? fmt::format("{:.0f} ms", 1e3 * seconds) : format_duration(seconds);
}

Cell keyed(const std::string& label, const std::string& style) { return Cell::of_markup(key(label, style)); }

std::optional<double> mean_result(const RunHistory& run, MetricLine::Field field) {
  double sum = 0;
  for (const MetricLine& team : run.results) {
    if (!(team.*field)) return std::nullopt;
    sum += *(team.*field);
  }
  return run.results.empty() ? std::nullopt : std::optional(sum / static_cast<double>(run.results.size()));
}

/// Of all launches, if each one's is known.
std::optional<double> launched_seconds(const RunHistory& run) {
  if (run.launches.empty() || run.launches.front().first_step > 0) return std::nullopt;
  double seconds = 0;
  for (const Launch& launch : run.launches) {
    if (!launch.started || !launch.ended) return std::nullopt;
    seconds += *launch.ended - *launch.started;
  }
  return seconds;
}

std::string results_of_best(const RunHistory& run) {
  std::vector<Row> rows{{"At step " + as_count(run.best_step) + ", the best in validation", "Test loss",
                         "Test perplexity", "Test accuracy", "Test R²"}};
  for (const MetricLine& team : run.results) {
    if (!team.best_test_loss) continue;
    rows.push_back({keyed(fmt::format("team {}", team.team), palette(rows.size() - 1)),
                    format_loss(team.best_test_loss), format_perplexity(team.best_test_perplexity),
                    format_percent(team.best_test_accuracy), format_r2(team.best_test_r2)});
  }
  return table(rows, "numbers");
}

std::string results_of_classes(const RunHistory& run) {
  std::vector<Row> rows{{"Class"}};
  for (const MetricLine& team : run.results) {
    if (team.iou.empty()) continue;
    const std::string of = fmt::format("Team {}, {} ", team.team, team.test_loss ? "test" : "validation");
    rows[0].insert(rows[0].end(), {of + "IoU", of + "Dice"});
    for (std::size_t i = 0; i < team.iou.size(); ++i) {
      if (rows.size() == i + 1) rows.push_back({i < run.classes.size() ? run.classes[i] : std::to_string(i)});
      for (const double share : {team.iou[i], dice_from_iou(team.iou[i])})
        rows[i + 1].emplace_back(std::isnan(share) ? "-" : format_percent(share));
    }
  }
  return table(rows, "numbers");
}

std::string describe_ending(const Launch& launch) {
  if (launch.cause.empty()) return name_of(launch.ending);
  return fmt::format("{}{} {}", name_of(launch.ending), launch.ending == Ending::stopped ? " by" : ":",
                     launch.cause);
}

}  // namespace

std::string format_moment(double seconds_since_1970) {
  const auto time = static_cast<std::time_t>(std::clamp(seconds_since_1970, 0.0, 1e11));
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", gmtime_r(&time, &parts))};
}

std::string results_of_teams(const RunHistory& run) {
  std::vector<Row> rows{{"Model", "Options", "Training loss", "Validation loss", "Validation accuracy",
                         "Validation R²", "Validation F1", "Pooled validation loss",
                         "Pooled validation accuracy", "Test loss", "Test perplexity", "Test accuracy",
                         "Test R²", "Test F1", "Disagreement"}};
  for (const MetricLine& team : run.results) {
    rows.push_back({keyed(fmt::format("team {}", team.team), palette(rows.size() - 1)),
                    team.team < std::ssize(run.differences) ? run.differences[team.team] : "",
                    format_loss(team.train_loss), format_loss(team.validation_loss),
                    format_percent(team.validation_accuracy), format_r2(team.validation_r2),
                    format_percent(team.validation_f1), format_loss(team.pooled_validation_loss),
                    format_percent(team.pooled_validation_accuracy), format_loss(team.test_loss),
                    format_perplexity(team.test_perplexity), format_percent(team.test_accuracy),
                    format_r2(team.test_r2), format_percent(team.test_f1)});
  }
  if (!run.results.empty() && run.results.front().ensemble_loss) {
    const MetricLine& all = run.results.front();
    rows.push_back({keyed("ensemble", "plain dashed"), "", "", "", "", "", "", "", "",
                    format_loss(all.ensemble_loss), format_perplexity(all.ensemble_perplexity),
                    format_percent(all.ensemble_accuracy), format_r2(all.ensemble_r2), "",
                    format_percent(all.disagreement)});
  }
  const auto winner = run.differences.empty() || run.has_one_model ? std::nullopt : best_team(run.results);
  return table(rows, "numbers") + (winner ? "<p>" + winner->sentence() + "</p>\n" : "") +
         (run.test_majority_share ? "<p>The commonest class has " + format_percent(run.test_majority_share) +
                                        " of the test labels.</p>\n"
                                  : "") +
         results_of_best(run) + results_of_classes(run);
}

std::string results_of_runs(const std::vector<RunHistory>& runs) {
  std::vector<Row> rows{{"Run", "State", "Steps", "Training loss", "Validation loss", "Test loss",
                         "Test perplexity", "Test accuracy", "Test R²", "Best checkpoint's test loss",
                         "Ensemble loss", "Ensemble accuracy", "Disagreement", "Samples/s"}};
  for (const RunHistory& run : runs) {
    const auto mean = [&](MetricLine::Field field) { return mean_result(run, field); };
    rows.push_back(
        {keyed(run.name, palette(rows.size() - 1)), name_of(run.state), format_count(run.steps),
         format_loss(mean(&MetricLine::train_loss)), format_loss(mean(&MetricLine::validation_loss)),
         format_loss(mean(&MetricLine::test_loss)), format_perplexity(mean(&MetricLine::test_perplexity)),
         format_percent(mean(&MetricLine::test_accuracy)), format_r2(mean(&MetricLine::test_r2)),
         format_loss(mean(&MetricLine::best_test_loss)), format_loss(mean(&MetricLine::ensemble_loss)),
         format_percent(mean(&MetricLine::ensemble_accuracy)),
         format_percent(mean(&MetricLine::disagreement)),
         run.samples_per_second ? format_count(std::llround(*run.samples_per_second)) : ""});
  }
  return table(rows, "numbers");
}

std::string site_table(const RunHistory& run) {
  if (!run.sites || run.sites->sites.empty()) return "";
  std::vector<Row> rows{{"Site", "Rounds of " + format_count(run.sites->rounds)}};
  for (const SiteRecord::Site& site : run.sites->sites)
    rows.push_back(
        {site.name + (site.name == run.sites->site ? " (this one)" : ""), format_count(site.rounds)});
  const std::string remark = run.sites->remark();
  return table(rows, "numbers") + (remark.empty() ? "" : "<p>" + escaped(remark) + "</p>\n");
}

std::string time_table(const RunHistory& run) {
  constexpr std::array kParts{"Computing", "Reducing gradients", "Waiting for peers", "Outside steps"};
  constexpr std::array kStyles{"c2", "c4", "c7", "faint"};
  std::vector<Row> rows{{"Team", ""}};
  for (std::size_t i = 0; i < kParts.size(); ++i) {
    rows[0].push_back(keyed(kParts.at(i), fmt::format("block {}", kStyles.at(i))));
  }
  rows[0].emplace_back("Sent to peers");
  const auto launched = launched_seconds(run);
  for (const auto& lines : run.teams) {
    const MetricLine& last = lines.back();
    std::vector<double> parts{last.compute_seconds.value_or(0), last.reduce_seconds.value_or(0),
                              last.wait_seconds.value_or(0)};
    if (launched) parts.push_back(std::max(0.0, *launched - std::reduce(parts.begin(), parts.end())));
    const double total = std::reduce(parts.begin(), parts.end());
    if (total <= 0) continue;
    Row& row = rows.emplace_back(Row{fmt::format("team {}", last.team), ""});
    std::string bar;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const double percent = 100 * parts[i] / total;
      row.emplace_back(fmt::format("{} · {:.0f}%", as_time(parts[i]), percent));
      bar += fmt::format("<span class='{}' style='width:{:.2f}%'></span>", kStyles.at(i), percent);
    }
    row[1] = Cell::of_markup("<div class='bar'>" + bar + "</div>");
    row.resize(2 + kParts.size(), "");
    row.emplace_back(last.bytes_sent > 0 ? format_bytes(*last.bytes_sent) : "");
  }
  const char* note =
      "<p>Outside steps are start-up, evaluation, checkpoints, and work that a restart lost.</p>\n";
  return table(rows, "numbers times") + (launched && rows.size() > 1 ? note : "");
}

std::string launch_table(const RunHistory& run) {
  // A job that is requeued again and again must not bury the page.
  constexpr std::size_t kAtEachEnd = 25;
  std::vector<Row> rows{{"Launch", "Started", "Ran for", "From step", "To step", "Steps lost", "Ranks",
                         "Nodes", "Device", "Slurm job", "Ending"}};
  for (std::size_t i = 0; i < run.launches.size(); ++i) {
    if (i >= kAtEachEnd && i + kAtEachEnd < run.launches.size()) {
      if (i == kAtEachEnd) rows.push_back({"…"});
      continue;
    }
    const Launch& launch = run.launches[i];
    const Index lost =
        i + 1 < run.launches.size() ? launch.last_step.value_or(0) - run.launches[i + 1].first_step : 0;
    rows.push_back({std::to_string(i + 1), launch.started ? format_moment(*launch.started) : "",
                    launch.started && launch.ended ? as_time(*launch.ended - *launch.started) : "",
                    format_count(launch.first_step), as_count(launch.last_step),
                    lost > 0 ? format_count(lost) : "", as_count(launch.ranks), as_count(launch.nodes),
                    launch.device, launch.slurm_job, describe_ending(launch)});
  }
  return table(rows, "launches");
}

std::string option_table(const RunHistory& run) {
  std::vector<Row> rows{{"Option", "Value"}};
  for (const auto& [name, value] : run.options) {
    if (!value.empty()) rows.push_back({name, value});
  }
  return table(rows, "texts");
}

std::string differing_option_table(const std::vector<RunHistory>& runs) {
  std::vector<Row> rows{{"Option"}};
  for (std::size_t i = 0; i < runs.size(); ++i) rows[0].push_back(keyed(runs[i].name, palette(i)));
  for (const std::size_t option : differing_options(runs)) {
    Row& row = rows.emplace_back(Row{runs.front().options[option].first});
    for (const RunHistory& run : runs) {
      const std::string& value = run.options[option].second;
      row.emplace_back(value.empty() ? "not set" : value);
    }
  }
  return table(rows, "texts");
}

}  // namespace codistill::html
