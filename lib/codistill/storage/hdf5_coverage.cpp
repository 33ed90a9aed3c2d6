#include <hdf5.h>

#include "codistill/core/heartbeat.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

// Which of a dataset's values have been written. The library reads the others as its fill value, without a
// word.
namespace codistill::hdf5 {
namespace {

/// Of the chunks that begin in one row. A sparse dataset leaves some of them out.
bool has_any_chunk(hid_t dataset, const Shape& shape, const Shape& chunk, Index row) {
  constexpr int kMostTried = 64;
  std::vector<hsize_t> start(shape.size());
  start[0] = row;
  for (int tried = 0; tried < kMostTried; ++tried) {
    hsize_t bytes = 0;
    if (H5Dget_chunk_storage_size(dataset, start.data(), &bytes) >= 0 && bytes > 0) return true;
    std::size_t axis = shape.size() - 1;
    while (axis > 0 && static_cast<Index>(start[axis] += chunk[axis]) >= shape[axis]) start[axis--] = 0;
    if (axis == 0) break;
  }
  return false;
}

std::vector<Range> gaps_between(std::vector<Range> written, Index rows) {
  std::ranges::sort(written, {}, &Range::first);
  written.push_back({rows, 0});
  std::vector<Range> gaps;
  for (Index end = 0; const Range some : written) {
    if (std::min(some.first, rows) > end) gaps.push_back({end, std::min(some.first, rows) - end});
    end = std::max(end, some.end());
  }
  return gaps;
}

}  // namespace

std::vector<Range> Dataset::unwritten_rows() const {
  if (shape_.empty() || *std::ranges::min_element(shape_) <= 0) return {};
  const Shape chunk = chunk_shape();
  std::vector<Range> written;
  // Of very many chunks, every so many stand for the others.
  constexpr Index kMostLookups = 20'000;
  const Index step = chunk.empty() ? 1 : chunk[0] * divide_up(divide_up(shape_[0], chunk[0]), kMostLookups);
  for (Index row = 0; !chunk.empty() && row < shape_[0]; row += step) {
    const Lock lock;
    if (has_any_chunk(handle_, shape_, chunk, row)) written.push_back({row, step});
    heartbeat();
  }
  if (!chunk.empty()) return gaps_between(written, shape_[0]);
  if (const auto bytes = stored_bytes()) return *bytes == 0 ? std::vector{Range{0, shape_[0]}} : written;

  const Lock lock;
  const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
  if (H5Pget_layout(properties) != H5D_VIRTUAL) return {};
  std::size_t sources = 0;
  checker_.check(H5Pget_virtual_count(properties, &sources), "read");
  for (std::size_t i = 0; i < sources; ++i) {
    std::vector<hsize_t> first(shape_.size()), last(shape_.size());
    const Handle selection = checker_.own(H5Pget_virtual_vspace(properties, i), "read");
    // A selection without an end has no bounds.
    if (H5Sget_select_bounds(selection, first.data(), last.data()) < 0 || last[0] >= hsize_t{1} << 62)
      return {};
    written.push_back({static_cast<Index>(first[0]), static_cast<Index>(last[0] - first[0] + 1)});
  }
  return gaps_between(written, shape_[0]);
}

std::optional<double> Dataset::fill_value() const {
  const Lock lock;
  const Handle properties = checker_.own(H5Dget_create_plist(handle_), "read");
  H5D_fill_value_t state = H5D_FILL_VALUE_UNDEFINED;
  double value = 0;
  const bool has_one = H5Pfill_value_defined(properties, &state) >= 0 &&
                       state == H5D_FILL_VALUE_USER_DEFINED &&
                       H5Pget_fill_value(properties, H5T_NATIVE_DOUBLE, &value) >= 0;
  return has_one ? std::optional(value) : std::nullopt;
}

}  // namespace codistill::hdf5
