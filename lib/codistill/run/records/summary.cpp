#include <fmt/ranges.h>

#include "codistill/run/records/records.hpp"

#include <fmt/core.h>

#include <cmath>

#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"
#include "codistill/run/options/team_options.hpp"
#include "codistill/run/records/json_fields.hpp"
#include "codistill/run/records/metrics_file.hpp"

namespace codistill {
namespace {

using Row = std::vector<std::string>;

void add_headings(Row& row, const std::string& set, const std::vector<Metrics>& metrics) {
  if (metrics.empty()) return;
  row.push_back(set + " loss");
  if (metrics.front().perplexity) row.push_back(set + " perplexity");
  if (metrics.front().accuracy) row.push_back(set + " accuracy");
  if (metrics.front().r2) row.push_back(set + " R2");
  if (metrics.front().f1) row.push_back(set + " F1");
  if (!metrics.front().iou.empty()) row.push_back(set + " mean IoU");
}

void add_cells(Row& row, const Metrics& metrics) {
  row.push_back(format_loss(metrics.loss));
  if (metrics.perplexity) row.push_back(format_perplexity(metrics.perplexity));
  if (metrics.accuracy) row.push_back(format_percent(metrics.accuracy));
  if (metrics.r2) row.push_back(format_r2(metrics.r2));
  if (metrics.f1) row.push_back(format_percent(metrics.f1));
  if (!metrics.iou.empty()) row.push_back(format_percent(mean_iou(metrics.iou)));
}

/// On the test set, or else in validation. Empty unless there is a label for each position.
std::string table_of_classes(const RunSummary& summary, const Evaluation& evaluation) {
  constexpr std::size_t kMostClasses = 200;
  const std::string set = evaluation.test.empty() ? "validation" : "test";
  const std::vector<Metrics>& teams = evaluation.test.empty() ? evaluation.validation : evaluation.test;
  if (teams.empty() || teams.front().iou.empty()) return "";
  std::vector<Row> rows{{"class"}};
  for (std::size_t i = 0; i < std::min(summary.classes.size(), kMostClasses); ++i)
    rows.push_back({summary.classes[i]});
  const std::size_t models = summary.has_one_model ? 1 : teams.size();
  for (std::size_t team = 0; team < models; ++team) {
    const std::string of = models > 1 ? fmt::format("team {} {}", team, set) : set;
    rows[0].insert(rows[0].end(), {of + " IoU", of + " Dice"});
    for (std::size_t i = 1; i < rows.size(); ++i) {
      const double iou = teams[team].iou[i - 1];
      for (const double share : {iou, dice_from_iou(iou)})
        rows[i].push_back(std::isnan(share) ? "-" : format_percent(share));
    }
  }
  return "\n\n" + format_table(rows) + "\n";
}

Json entry_of(const RunSummary& summary, std::size_t team) {
  Json entry{{"team", team},
             {"train_loss", summary.last.teams[team].epoch_loss},
             {"test_loss", nullptr},
             {"test_accuracy", nullptr},
             {"weights_hash", format_hash(summary.weights_hashes[team])}};
  add_team_fields(entry, summary.last, team);
  if (summary.of_best && !summary.of_best->test.empty())
    add_metrics(entry, "best_test", summary.of_best->test[team]);
  if (summary.of_best && !summary.of_best->validation.empty() && !summary.classes.empty())
    entry["best_validation_iou"] = summary.of_best->validation[team].iou;
  if (!summary.differences.empty()) entry["options"] = summary.differences[team];
  return entry;
}

/// What a model has to beat, if no team does. It goes by the test set, else by validation, else by training.
std::optional<std::string> unbeaten_baseline(const RunSummary& summary, const Evaluation& evaluation) {
  const bool is_tested = !evaluation.test.empty();
  const std::optional<double> share =
      is_tested ? summary.test_majority_share : summary.validation_majority_share;
  const std::vector<Metrics>& scores = is_tested ? evaluation.test : evaluation.validation;
  const auto is_better = [&](const Metrics& team) {
    return team.accuracy ? !share || team.accuracy > *share + 1e-9 : team.r2.value_or(1) > 0;
  };
  const auto has_learnt = [&](const TeamRecord& team) {
    return summary.constant_loss <= 0 || team.epoch_loss < summary.constant_loss;
  };
  if (scores.empty() ? std::ranges::any_of(summary.last.teams, has_learnt)
                     : std::ranges::any_of(scores, is_better))
    return std::nullopt;
  return summary.task == "regress"       ? "the mean"
         : summary.task == "multi-label" ? "each label's commoner value"
                                         : "the commonest class";
}

const Evaluation& of_exported_weights(const RunSummary& summary) {
  return summary.of_best ? *summary.of_best : *summary.last.evaluation;
}

std::optional<BestTeam> winner_of(const RunSummary& summary) {
  std::vector<MetricLine> teams;
  for (std::size_t team = 0; team < summary.differences.size(); ++team) {
    Json entry = entry_of(summary, team);
    entry["step"] = summary.last.step;
    teams.push_back(metric_line_of(entry).value());
  }
  return summary.has_one_model ? std::nullopt : best_team(teams);
}

}  // namespace

std::optional<double> mean_iou(const std::vector<double>& iou) {
  double sum = 0, classes = 0;
  for (const double own : iou) {
    sum += std::isnan(own) ? 0 : own;
    classes += std::isnan(own) ? 0 : 1;
  }
  return classes > 0 ? std::optional(sum / classes) : std::nullopt;
}

std::string table_of_profile(const std::vector<ProfileEntry>& profile) {
  double total = 0;
  for (const ProfileEntry& entry : profile) total += entry.seconds;
  const bool has_forms =
      std::ranges::any_of(profile, [](const ProfileEntry& entry) { return !entry.forms.empty(); });
  std::vector<Row> rows{{"part of a step on rank 0", "share", "seconds", "calls", has_forms ? "form" : ""}};
  for (const auto& [name, seconds, calls, forms] : profile)
    rows.push_back({name, fmt::format("{:.1f}%", 100 * seconds / total), fmt::format("{:.3f}", seconds),
                    format_count(calls), fmt::format("{}", fmt::join(forms, ", "))});
  return format_table(rows);
}

double RunSummary::samples_per_second() const {
  double samples = 0;
  double seconds = 0;
  for (const TeamRecord& team : last.teams) {
    samples += team.samples;
    seconds = std::max(seconds, team.seconds);
  }
  return samples > 0 ? samples / seconds : 0;
}

std::string format_throughput(double samples_per_second, Index context) {
  return fmt::format(
      "{} {}/s",
      format_count(std::llround(samples_per_second * static_cast<double>(std::max<Index>(context, 1)))),
      context > 0 ? "tokens" : "samples");
}

std::string summary_json(const RunSummary& summary) {
  Json document{{"version", version()},
                {"steps", summary.last.step},
                {"epochs", summary.last.epoch},
                {"task", summary.task},
                {"test_fingerprint", summary.test_fingerprint},
                {"ranks", summary.ranks},
                {"evaluators", summary.evaluators},
                {"samples_per_second", summary.samples_per_second()},
                {"transport", summary.transport},
                {"device", summary.device},
                {"matrix_library", summary.matrix_library}};
  if (!summary.classes.empty()) document["classes"] = summary.classes;
  if (summary.sites) document.update(Json::parse(summary.sites->json()));
  if (summary.context > 0)
    document["tokens_per_second"] = summary.samples_per_second() * static_cast<double>(summary.context);
  for (std::size_t team = 0; team < summary.last.teams.size(); ++team)
    document["teams"].push_back(entry_of(summary, team));
  if (const auto winner = winner_of(summary)) document["best_team"] = winner->team;
  if (summary.last.teams.size() > 1) {
    document["ensemble"] = {{"test_loss", nullptr}, {"test_accuracy", nullptr}};
    document["disagreement"] = nullptr;
    add_ensemble_fields(document, *summary.last.evaluation);
  }
  if (summary.of_best && summary.of_best->ensemble)
    add_metrics(document["ensemble"], "best_test", *summary.of_best->ensemble);
  if (summary.test_majority_share) document["test_majority_share"] = *summary.test_majority_share;
  if (summary.validation_majority_share)
    document["validation_majority_share"] = *summary.validation_majority_share;
  if (summary.best_step) {
    document["best_step"] = *summary.best_step;
    document["best_validation_loss"] = summary.best_validation_loss;
  }
  document["beats_constant"] = !unbeaten_baseline(summary, of_exported_weights(summary));
  document["stopped_early"] = summary.out_of_patience;
  document["checkpoints"] = {{"count", summary.checkpoints.count},
                             {"pause_seconds", summary.checkpoints.pause_seconds},
                             {"write_seconds", summary.checkpoints.write_seconds}};
  for (const auto& [name, seconds, calls, forms] : summary.profile)
    document["profile"].push_back({{"name", name}, {"seconds", seconds}, {"calls", calls}, {"forms", forms}});
  return json_text(document, 2);
}

Index steps_of_summary(const std::string& json) { return Json::parse(json).at("steps"); }

bool is_summary_of(const std::string& json, Index step, const std::string& test_fingerprint) {
  Json document = Json::parse(json, nullptr, false);
  return document.is_object() && document["steps"] == step &&
         document["test_fingerprint"] == test_fingerprint;
}

std::string stop_json(Index step, Index total_steps, const std::string& cause,
                      const std::string& checkpoint) {
  return Json{
      {"steps", step}, {"total_steps", total_steps}, {"stopped_by", cause}, {"checkpoint", checkpoint}}
      .dump(2);
}

std::string summary_table(const RunSummary& summary) {
  const Evaluation& evaluation = of_exported_weights(summary);
  std::vector<Row> rows{{"team", "train loss"}};
  add_headings(rows[0], "test", evaluation.test);
  add_headings(rows[0], "validation", evaluation.validation);
  add_headings(rows[0], "pooled validation", evaluation.pooled_validation);
  if (!summary.differences.empty()) rows[0].emplace_back("options");
  for (std::size_t team = 0; team < summary.last.teams.size(); ++team) {
    Row& row = rows.emplace_back(Row{std::to_string(team)});
    add_cells(row, {summary.last.teams[team].epoch_loss});
    if (!evaluation.test.empty()) add_cells(row, evaluation.test[team]);
    if (!evaluation.validation.empty()) add_cells(row, evaluation.validation[team]);
    if (!evaluation.pooled_validation.empty()) add_cells(row, evaluation.pooled_validation[team]);
    if (!summary.differences.empty()) row.push_back(format_option_texts(summary.differences[team]));
  }
  if (evaluation.ensemble) add_cells(rows.emplace_back(Row{"ensemble", ""}), *evaluation.ensemble);

  std::string text = format_table(rows) + table_of_classes(summary, evaluation);
  if (const auto winner = winner_of(summary)) {
    text += fmt::format("\n{} To use it, pass --team {}.", winner->sentence(), winner->team);
  } else if (!summary.differences.empty() && !summary.has_one_model) {
    text += "\nOnly validation may choose among the teams. For that, add --validation-fraction.";
  }
  if (const auto share =
          summary.test_majority_share ? summary.test_majority_share : summary.validation_majority_share)
    text += fmt::format("\n{} has {} of the {} labels.",
                        summary.task == "multi-label" ? "Each label's commoner value" : "The commonest class",
                        format_percent(share), summary.test_majority_share ? "test" : "validation");
  if (evaluation.disagreement) {
    text += fmt::format("\nThe teams disagree on {:.1f}% of the test rows.", 100 * *evaluation.disagreement);
  }
  if (summary.best_step) {
    text += fmt::format(
        "\nThese are the weights of step {}, which had the best validation loss. eval, predict and export "
        "take them.",
        *summary.best_step);
  }
  if (const auto baseline = unbeaten_baseline(summary, evaluation))
    text += fmt::format(
        "\nThe model is no better than always predicting {}. Check the labels and the features.", *baseline);
  if (summary.sites && !summary.sites->remark().empty()) text += "\n" + summary.sites->remark();
  if (!summary.profile.empty()) text += "\n" + table_of_profile(summary.profile);
  if (summary.samples_per_second() == 0) return text + "\nThis site took no step of its own.";
  return text + fmt::format("\n{} at {}.", counted(summary.last.step, "step"),
                            format_throughput(summary.samples_per_second(), summary.context));
}

}  // namespace codistill
