#include "codistill/compute/batch.hpp"

#include "codistill/compute/detail/loops.hpp"

namespace codistill {
namespace {

/// Shuffled rows lie far apart, so a CPU would stall at each. Prefetching overlaps their cache misses.
void prefetch_rows(const void* table, DeviceSpan<const Index> rows, Index row_bytes) {
  constexpr Index kLine = 64;
  constexpr Index kCacheBytes = 1 << 18;
  if (!detail::kDeviceIsHost || rows.empty()) return;
  const Index bytes = std::min(row_bytes, kCacheBytes / rows.size());
  for (Index r = 0; r < rows.size(); ++r) {
    const volatile char* row = static_cast<const char*>(table) + rows.data()[r] * row_bytes;
    // Loads, because a prefetch hint may be dropped when it misses the TLB.
    for (Index at = 0; at < bytes; at += kLine) [[maybe_unused]] const char touched = row[at];
  }
}

template <class T>
void gather(const T* table, DeviceSpan<const Index> rows, Index width, ConstFloats offsets,
            ConstFloats scales, float* out) {
  const Index* row = rows.data();
  const float* offset = offsets.data();
  const float* scale = scales.data();
  prefetch_rows(table, rows, width * sizeof(T));
  if (scales.empty()) {
    detail::for_each(
        "gather rows", rows.size(), width, KOKKOS_LAMBDA(Index r, Index c) {
          out[r * width + c] = static_cast<float>(table[row[r] * width + c]);
        });
  } else {
    detail::for_each(
        "gather and normalise rows", rows.size(), width, KOKKOS_LAMBDA(Index r, Index c) {
          out[r * width + c] = (static_cast<float>(table[row[r] * width + c]) - offset[c]) / scale[c];
        });
  }
}

template <class T>
void spread(DeviceSpan<const T> rows, Index width, T* to) {
  const T* from = rows.data();
  detail::for_each(
      "spread rows", rows.size() / width, width,
      KOKKOS_LAMBDA(Index r, Index c) { to[2 * r * width + c] = from[r * width + c]; });
}

}  // namespace

void gather_rows(DeviceSpan<const std::uint8_t> table, DeviceSpan<const Index> rows, Index width,
                 ConstFloats offset, ConstFloats scale, Floats out) {
  if (scale.size() == width && detail::try_gather_bytes(table.data(), rows, offset, scale, out.data()))
    return;
  gather(table.data(), rows, width, offset, scale, out.data());
}

void gather_rows(ConstFloats table, DeviceSpan<const Index> rows, Index width, ConstFloats offset,
                 ConstFloats scale, Floats out) {
  gather(table.data(), rows, width, offset, scale, out.data());
}

void gather_classes(DeviceSpan<const std::int32_t> table, DeviceSpan<const Index> rows, Index width,
                    DeviceSpan<std::int32_t> out) {
  const std::int32_t* from = table.data();
  const Index* row = rows.data();
  std::int32_t* to = out.data();
  detail::for_each(
      "gather classes", rows.size(), width,
      KOKKOS_LAMBDA(Index r, Index c) { to[r * width + c] = from[row[r] * width + c]; });
}

void spread_rows(ConstTypedSpan rows, Index width, TypedSpan out) {
  if (rows.dtype() == DType::int32)
    return spread(rows.as<std::int32_t>(), width, out.data().as<std::int32_t>());
  spread(rows.floats(), width, out.data().as<float>());
}

void map_columns(ConstFloats rows, Index width, DeviceSpan<const Index> source, ConstFloats scale,
                 ConstFloats shift, Floats out) {
  const float *from = rows.data(), *factor = scale.data(), *term = shift.data();
  const Index* column = source.data();
  const Index columns = source.size();
  float* to = out.data();
  detail::for_each(
      "map columns", rows.size() / width, columns, KOKKOS_LAMBDA(Index r, Index c) {
        to[r * columns + c] = from[r * width + column[c]] * factor[c] + term[c];
      });
}

}  // namespace codistill
