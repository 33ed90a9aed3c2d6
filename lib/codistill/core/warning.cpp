#include "codistill/core/warning.hpp"

#include <algorithm>

#include "codistill/core/error.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

const std::vector<std::string>& objection_names() {
  static const std::vector<std::string> names{"all",
                                              "buffers",
                                              "bytes",
                                              "columns",
                                              "evaluation-mode",
                                              "folded-layers",
                                              "idle-options",
                                              "ids",
                                              "labels",
                                              "other-inputs",
                                              "random-weights",
                                              "rounding",
                                              "scaled-targets",
                                              "texts",
                                              "training-rows",
                                              "unwritten-rows",
                                              "weights"};
  return names;
}

void add_warnings(Warnings& all, const Warnings& more) {
  for (const Warning& warning : more) {
    if (std::ranges::count(all, warning) == 0) all.push_back(warning);
  }
}

void require_accepted(const Warnings& warnings, const std::string& accepted) {
  std::vector<std::string> settled = split(accepted, ',');
  if (std::ranges::count(settled, "all") > 0) return;
  std::string reasons, names;
  for (const auto& [text, objection] : warnings) {
    const std::string& name = objection_names().at(static_cast<std::size_t>(objection));
    if (objection == Objection::none || std::ranges::count(settled, name) > 0) continue;
    reasons += (reasons.empty() ? "" : " Also, ") + text;
    names += (names.empty() ? "" : ",") + settled.emplace_back(name);
  }
  if (!names.empty()) throw bad_input("{} To go on as it is, pass --accept {}.", reasons, names);
}

void print_warnings(const Warnings& warnings, const Console& console) {
  for (const Warning& warning : warnings) {
    if (warning.objection == Objection::none) console.warn("{}", warning.text);
  }
}

}  // namespace codistill
