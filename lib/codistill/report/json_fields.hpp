#pragma once

#include "codistill/core/json.hpp"
#include "codistill/report/records.hpp"

// The fields that metrics.jsonl and summary.json share. A number that is not finite is written as null.
namespace codistill {

inline void add_quality(Json& object, const std::string& prefix, const Quality& quality) {
  object[prefix + "_loss"] = quality.loss;
  object[prefix + "_accuracy"] = or_null(quality.accuracy);
}

inline void add_team_fields(Json& object, const StepReport& report, std::size_t team) {
  const TeamRecord& record = report.teams[team];
  if (record.recently_distilled_rows > 0) object["distill_loss"] = record.recent_distill_loss;
  if (report.scores && !report.scores->test.empty()) add_quality(object, "test", report.scores->test[team]);
  if (report.scores && !report.scores->validation.empty()) {
    add_quality(object, "validation", report.scores->validation[team]);
  }
  object["samples"] = static_cast<Index>(record.samples);
  object["bytes_sent"] = static_cast<Index>(record.bytes_sent);
  object["compute_seconds"] = record.compute_seconds;
  object["reduce_seconds"] = record.reduce_seconds;
  object["wait_seconds"] = record.wait_seconds;
}

inline void add_ensemble_fields(Json& object, const Scores& scores) {
  if (!scores.ensemble) return;
  add_quality(object["ensemble"], "test", *scores.ensemble);
  object["disagreement"] = or_null(scores.disagreement);
}

}  // namespace codistill
