#include "codistill/data/survey.hpp"

#include <fmt/core.h>

#include "codistill/core/hash.hpp"
#include "codistill/data/labels.hpp"
#include "codistill/data/normalization.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {

Survey survey_table(const std::shared_ptr<Table>& table, const ClassList& classes, const HostRows& keep,
                    const RowSelection& measured, Pulse& pulse) {
  RowReader reader(table, classes);
  // Fewer, larger reads suit compressed chunks and the columns of a transposed array.
  const Index most = std::min(table->rows, reader.rows_in_a_piece() * (table->is_compressed ? 8 : 1));
  HostRows passing = reader.room_for(most);
  if (!keep.memory) passing.allocate();

  Hasher hasher;
  hasher.add(bytes_of(fmt::format("{} {} {}", table->rows, table->width, table->label_width)));
  Moments moments(measured.empty() ? 0 : table->width);
  for (Index piece = 0; piece < divide_up(table->rows, most); ++piece) {
    const Range rows = Range{0, table->rows}.block(piece, most);
    const HostRows& room = keep.memory ? keep : passing;
    const Index first = keep.memory ? rows.first : 0;
    reader.read(rows, room, first);
    const auto examine = [&]<class T>(const T* start) {
      const std::span<const T> values(start, rows.count * table->width);
      if constexpr (std::is_same_v<T, float>) require_finite(values, rows, *table);
      hasher.add(std::as_bytes(values));
      for (Index r = 0; !measured.empty() && r < rows.count; ++r) {
        if (measured.contains(rows.first + r)) moments.add(start + r * table->width);
      }
    };
    std::visit(examine, room.features_at(first));
    pulse.beat();
  }
  scan_labels(*table, pulse,
              [&](Range, std::span<const double> labels) { hasher.add(std::as_bytes(labels)); });
  for (const auto& [number, name] : table->label_names) {
    if (table->has_text_labels) hasher.add(bytes_of(name + '\0'));
  }
  return {hasher.value(), measured.empty() ? std::vector<double>() : std::move(moments.values)};
}

}  // namespace codistill
