#include "codistill/compute/backends/tiles.hpp"
#include "codistill/compute/batch.hpp"
#include "codistill/compute/detail/launch.hpp"
#include "codistill/core/device.hpp"

// Bytes arrive faster than a CPU divides. A product with the reciprocal, corrected by its remainder, rounds
// as the quotient does. Each row is fetched while those before it are converted.
namespace codistill::detail {

bool try_gather_bytes(const std::uint8_t* table, DeviceSpan<const Index> rows, ConstFloats offsets,
                      ConstFloats scales, float* out) {
  constexpr Index kRowsAhead = 8;
  const Index width = scales.size();
  if (!kHasFusedMultiplyAdd || width < kLanes) return false;
  thread_local std::vector<Lanes> scratch;
  float* reciprocal = scratch_in(scratch, width);
  const float *offset = offsets.data(), *scale = scales.data();
  const Index* row = rows.data();
  for (Index c = 0; c < width; ++c) reciprocal[c] = 1 / scale[c];
  const Index threads = Device::threads();
  launch("gather and normalise bytes", threads, [=](Index thread) {
    const Range own = Range{0, rows.size()}.share(thread, threads);
    for (Index r = own.first; r < own.end(); ++r) {
      const std::uint8_t* from = table + row[r] * width;
      const std::uint8_t* ahead = table + row[std::min(r + kRowsAhead, own.end() - 1)] * width;
      float* to = out + r * width;
      const auto convert = [=](Index c) {
        __builtin_prefetch(ahead + c);
        const Lanes value = load_bytes_as_lanes(from + c) - load_lanes(offset + c);
        const Lanes inverse = load_lanes(reciprocal + c), rough = value * inverse;
        store_lanes(to + c, multiply_add(multiply_add(-rough, load_lanes(scale + c), value), inverse, rough));
      };
      for (Index c = 0; c + kLanes < width; c += kLanes) convert(c);
      convert(width - kLanes);  // It may overlap the one before.
    }
  });
  return true;
}

}  // namespace codistill::detail
