#include "codistill/run/records/metrics_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <cmath>

#include "codistill/core/heartbeat.hpp"
#include "codistill/run/records/json_fields.hpp"

namespace codistill {
namespace {

/// The text up to the last line of `step` or before, without lines of later steps. Lines that are no metrics
/// stay.
std::string lines_through(std::string_view text, Index step) {
  std::string kept;
  std::size_t length = 0;
  for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::string_view line = text.substr(start, end + 1 - start);
    const auto own_step = count_in(Json::parse(line, nullptr, false), "step");
    if (own_step > step) continue;
    kept += line;
    if (own_step) length = kept.size();
  }
  kept.resize(length);
  return kept;
}

/// Returns the path. Truncating needs no space on the disk, and keeps `tail -f` working.
const std::string& cut_back(const std::string& path, Index step) {
  const std::string text = read_file(path).value_or("");
  const std::string kept = lines_through(text, step);
  if (!text.starts_with(kept)) {
    replace_file(path, kept);
  } else if (kept.size() < text.size()) {
    OpenFile(path, O_WRONLY).truncate(std::ssize(kept));
  }
  return path;
}

}  // namespace

std::optional<MetricLine> metric_line_of(const Json& line) {
  const auto step = count_in(line, "step");
  const auto team = count_in(line, "team");
  if (!step || !team) return std::nullopt;
  MetricLine parsed{.step = *step,
                    .epoch = count_in(line, "epoch").value_or(0),
                    .team = *team,
                    .lr = number_in(line, "lr"),
                    .train_loss = number_in(line, "train_loss"),
                    .distill_loss = number_in(line, "distill_loss"),
                    .test_loss = number_in(line, "test_loss"),
                    .test_accuracy = number_in(line, "test_accuracy"),
                    .validation_loss = number_in(line, "validation_loss"),
                    .validation_accuracy = number_in(line, "validation_accuracy"),
                    .disagreement = number_in(line, "disagreement"),
                    .samples = number_in(line, "samples"),
                    .bytes_sent = number_in(line, "bytes_sent"),
                    .compute_seconds = number_in(line, "compute_seconds"),
                    .reduce_seconds = number_in(line, "reduce_seconds"),
                    .wait_seconds = number_in(line, "wait_seconds"),
                    .test_perplexity = number_in(line, "test_perplexity"),
                    .validation_perplexity = number_in(line, "validation_perplexity"),
                    .pooled_validation_loss = number_in(line, "pooled_validation_loss"),
                    .pooled_validation_accuracy = number_in(line, "pooled_validation_accuracy"),
                    .test_r2 = number_in(line, "test_r2"),
                    .validation_r2 = number_in(line, "validation_r2"),
                    .grad_norm = number_in(line, "grad_norm"),
                    .best_test_loss = number_in(line, "best_test_loss"),
                    .best_test_accuracy = number_in(line, "best_test_accuracy"),
                    .best_test_r2 = number_in(line, "best_test_r2"),
                    .best_test_perplexity = number_in(line, "best_test_perplexity"),
                    .test_f1 = number_in(line, "test_f1"),
                    .validation_f1 = number_in(line, "validation_f1")};
  for (const char* key : {"best_test_iou", "test_iou", "best_validation_iou", "validation_iou"}) {
    if (!parsed.iou.empty() || !line.contains(key)) continue;
    for (const Json& iou : line[key]) parsed.iou.push_back(iou.is_number() ? iou.get<double>() : NAN);
  }
  if (line.contains("ensemble")) {
    parsed.ensemble_loss = number_in(line["ensemble"], "test_loss");
    parsed.ensemble_perplexity = number_in(line["ensemble"], "test_perplexity");
    parsed.ensemble_r2 = number_in(line["ensemble"], "test_r2");
    parsed.ensemble_accuracy = number_in(line["ensemble"], "test_accuracy");
  }
  return parsed;
}

std::string BestTeam::sentence() const { return fmt::format("Team {} ends with the lowest {}.", team, loss); }

std::optional<BestTeam> best_team(const std::vector<MetricLine>& teams) {
  for (const auto& [field, name] : {std::pair(&MetricLine::pooled_validation_loss, "pooled validation loss"),
                                    {&MetricLine::validation_loss, "validation loss"}}) {
    const auto best = std::ranges::min_element(
        teams, {}, [loss = field](const MetricLine& team) { return (team.*loss).value_or(INFINITY); });
    if (best != teams.end() && (*best).*field) return BestTeam{best->team, name};
  }
  return std::nullopt;
}

std::vector<MetricLine> parse_metrics(std::string_view text) {
  std::vector<MetricLine> lines;
  for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string::npos; start = end + 1) {
    if (const auto line = metric_line_of(Json::parse(text.substr(start, end - start), nullptr, false)))
      lines.push_back(*line);
    heartbeat();
  }
  return lines;
}

MetricsFile::MetricsFile(const std::string& path, Index step)
    : file_(cut_back(path, step), O_WRONLY | O_CREAT | O_APPEND) {}

std::string MetricsFile::append(const StepReport& report) const {
  std::string lines;
  for (std::size_t team = 0; team < report.teams.size(); ++team) {
    Json line{{"step", report.step},
              {"epoch", report.epoch},
              {"team", team},
              {"lr", report.lrs[team]},
              {"train_loss", report.teams[team].recent_loss},
              {"grad_norm", static_cast<float>(report.teams[team].gradient_norm)}};
    add_team_fields(line, report, team);
    if (report.evaluation) add_ensemble_fields(line, *report.evaluation);
    lines += line.dump() + '\n';
  }
  file_.write(lines);
  return lines;
}

}  // namespace codistill
