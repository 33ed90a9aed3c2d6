#pragma once

#include <cstdint>
#include <vector>

#include "codistill/data/table.hpp"

namespace codistill {

enum class Task { automatic, classify, regress };

/// What the labels ask for. Throws where they are ambiguous.
Task infer_task(const Table& table);

/// The distinct labels, sorted. A one-hot row stands for the number of its column.
std::vector<double> distinct_labels(const Table& table);

/// Each row's place in `classes`. Throws for a label that is not among them.
std::vector<std::int32_t> encode_labels(const Table& table, const std::vector<double>& classes);

}  // namespace codistill
