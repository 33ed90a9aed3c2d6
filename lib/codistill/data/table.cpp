#include "codistill/data/table.hpp"

#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <limits>

#include "codistill/core/error.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"
#include "codistill/data/readers.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

constexpr Index kBlock = 1 << 22;

/// In floating point, because a header may claim more than an integer holds.
double row_width(const ArrayHeader& array) {
  if (array.shape.empty()) {
    throw bad_input("{} is a single value, but must have a row for each sample.", array.place);
  }
  double width = 1;
  for (std::size_t d = 1; d < array.shape.size(); ++d) width *= static_cast<double>(array.shape[d]);
  if (width == 0 || array.shape[0] == 0) {
    throw bad_input("{} is empty: its shape is {}.", array.place, format_shape(array.shape));
  }
  return width;
}

template <class T>
void require_finite(const std::vector<T>& values, Index width, const std::string& place, Pulse& pulse) {
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (i % kBlock == 0) pulse.beat();
    if (std::abs(values[i]) <= std::numeric_limits<float>::max()) continue;
    throw bad_input("{} row {}{} holds {}. Remove the row or fill in the value.", place, i / width,
                    width > 1 ? fmt::format(", column {}", i % width) : "",
                    std::isnan(values[i]) ? "NaN" : "a value that is infinite, or too large for float32");
  }
}

}  // namespace

Table empty_table(const ArrayHeader& features, bool holds_bytes, const ArrayHeader& labels, double memory) {
  const double width = row_width(features);
  const double label_width = row_width(labels);
  const Index rows = features.shape[0];
  if (labels.shape[0] != rows) {
    throw bad_input("{} has {} rows, but {} has {}. Each sample needs one label.", features.place, rows,
                    labels.place, labels.shape[0]);
  }
  constexpr double kBookkeepingPerRow = 4 * sizeof(Index);
  const double bytes =
      static_cast<double>(rows) * (width * (holds_bytes ? 1 : 4) + label_width * 12 + kBookkeepingPerRow);
  if (bytes > memory) {
    throw bad_input("{} of shape {} needs {} of memory, but this rank has {}. Run fewer ranks on each node.",
                    features.place, format_shape(features.shape), format_bytes(bytes), format_bytes(memory));
  }
  Table table{.rows = rows,
              .width = static_cast<Index>(width),
              .label_width = static_cast<Index>(label_width),
              .features_place = features.place,
              .labels_place = labels.place};
  if (!holds_bytes) table.features = std::vector<float>();
  std::visit([&](auto& values) { values.resize(rows * table.width); }, table.features);
  table.labels.resize(rows * table.label_width);
  return table;
}

std::uint64_t Table::fingerprint(Pulse& pulse) const {
  Hasher hasher;
  hasher.add(bytes_of(fmt::format("{} {} {}", rows, width, label_width)));
  const auto add = [&](const auto& values) {
    for (Index block = 0; block < divide_up(std::ssize(values), kBlock); ++block) {
      const Range range = Range{0, std::ssize(values)}.block(block, kBlock);
      hasher.add(std::as_bytes(std::span(values).subspan(range.first, range.count)));
      pulse.beat();
    }
  };
  std::visit(add, features);
  add(labels);
  return hasher.value();
}

Table read_table(const TableSource& source, Pulse& pulse) {
  if (source.path.find("://") != std::string::npos) {
    throw bad_input("{} is a URL, but a data set must be a file or a folder. Copy it here first.",
                    source.path);
  }
  if (access(source.path.c_str(), R_OK) != 0) {
    throw bad_input("cannot read {}: {}.", source.path, system_message(errno));
  }
  Table table = is_folder(source.path) ? read_idx_table(source, pulse) : read_hdf5_table(source, pulse);
  if (const auto* values = std::get_if<std::vector<float>>(&table.features)) {
    require_finite(*values, table.width, table.features_place, pulse);
  }
  require_finite(table.labels, table.label_width, table.labels_place, pulse);
  return table;
}

bool brings_test_set(const std::string& path) { return is_folder(path) && has_idx_files(path, Split::test); }

}  // namespace codistill
