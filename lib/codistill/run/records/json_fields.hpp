#pragma once

#include "codistill/core/json.hpp"
#include "codistill/run/records/records.hpp"

// The fields that metrics.jsonl and summary.json share. A number that is not finite is written as null.
namespace codistill {

inline void add_metrics(Json& object, const std::string& prefix, const Metrics& metrics) {
  object[prefix + "_loss"] = metrics.loss;
  if (metrics.perplexity) object[prefix + "_perplexity"] = *metrics.perplexity;
  object[prefix + "_accuracy"] = or_null(metrics.accuracy);
  if (metrics.r2) object[prefix + "_r2"] = *metrics.r2;
  if (metrics.f1) object[prefix + "_f1"] = *metrics.f1;
  if (metrics.iou.empty()) return;
  object[prefix + "_mean_iou"] = or_null(mean_iou(metrics.iou));
  object[prefix + "_iou"] = metrics.iou;
  for (const double iou : metrics.iou) object[prefix + "_dice"].push_back(dice_from_iou(iou));
}

inline void add_team_fields(Json& object, const StepReport& report, std::size_t team) {
  const TeamRecord& record = report.teams[team];
  if (record.recently_distilled_rows > 0) object["distill_loss"] = record.recent_distill_loss;
  if (report.evaluation && !report.evaluation->test.empty())
    add_metrics(object, "test", report.evaluation->test[team]);
  if (report.evaluation && !report.evaluation->validation.empty()) {
    add_metrics(object, "validation", report.evaluation->validation[team]);
  }
  if (report.evaluation && !report.evaluation->pooled_validation.empty()) {
    add_metrics(object, "pooled_validation", report.evaluation->pooled_validation[team]);
    for (const Metrics& metrics : report.evaluation->validation_by_team[team])
      add_metrics(object["validation_by_team"].emplace_back(), "validation", metrics);
  }
  object["samples"] = static_cast<Index>(record.samples);
  object["bytes_sent"] = static_cast<Index>(record.bytes_sent);
  object["compute_seconds"] = record.compute_seconds;
  object["reduce_seconds"] = record.reduce_seconds;
  object["wait_seconds"] = record.wait_seconds;
}

inline void add_ensemble_fields(Json& object, const Evaluation& evaluation) {
  if (!evaluation.ensemble) return;
  add_metrics(object["ensemble"], "test", *evaluation.ensemble);
  object["disagreement"] = or_null(evaluation.disagreement);
}

}  // namespace codistill
