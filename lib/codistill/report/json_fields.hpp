#pragma once

#include <nlohmann/json.hpp>

#include "codistill/report/records.hpp"

// The fields that metrics.jsonl and summary.json share. A number that is not finite is written as null.
namespace codistill {

using Json = nlohmann::ordered_json;

inline Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

/// Paths and names need not be UTF-8, but JSON must.
inline std::string json_text(const Json& document, int indent = -1) {
  return document.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// For files that a kill or an editor may have touched: whatever is missing, or of another type, is nothing.
inline std::optional<double> number_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? std::optional(found->get<double>()) : std::nullopt;
}

inline std::optional<Index> count_in(const Json& object, const char* key) {
  const auto number = number_in(object, key);
  return number && *number >= 0 && *number < 0x1p53 ? std::optional<Index>(*number) : std::nullopt;
}

inline std::string text_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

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
