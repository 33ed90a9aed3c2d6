#pragma once

#include <string>
#include <vector>

#include "codistill/core/console.hpp"

namespace codistill {

/// Inputs that usually give a wrong result, but that a user may mean. Each stops a command unless --accept
/// names it.
enum class Objection {
  none,
  buffers,
  bytes,
  columns,
  evaluation_mode,
  folded_layers,
  idle_options,
  ids,
  labels,
  other_inputs,
  random_weights,
  rounding,
  scaled_targets,
  texts,
  training_rows,
  unwritten_rows,
  weights
};
/// As --accept takes them, in the same order. The first is "all".
const std::vector<std::string>& objection_names();

struct Warning {
  Warning(std::string words = {}, Objection kind = Objection::none)  // NOLINT(google-explicit-constructor)
      : text(std::move(words)), objection(kind) {}
  bool operator==(const Warning&) const = default;

  std::string text;
  Objection objection;
};
using Warnings = std::vector<Warning>;

/// Those that `all` does not have yet.
void add_warnings(Warnings& all, const Warnings& more);
/// Throws one error for all objections that the list `accepted` does not name.
void require_accepted(const Warnings& warnings, const std::string& accepted);
/// Prints those that are no objections.
void print_warnings(const Warnings& warnings, const Console& console);

}  // namespace codistill
