#include "codistill/compute/channel_sums.hpp"

#include "codistill/compute/detail/column_sums.hpp"
#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/sites.hpp"

namespace codistill {
namespace {

using detail::Site;
using detail::Strip;

/// A GPU's kernel makes tiles of its own.
Index tiles_of(ChannelShape shape) {
  return detail::kDeviceIsHost ? std::min<Index>(divide_up(shape.positions, 4096), 1024) : 1;
}

Index batch_doubles(ChannelShape shape) { return 2 * shape.channels + 2; }

/// Short runs of bfloat16 are first summed in float32, whose error is far below that of the values
/// themselves.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, BFloat16>, float, double>;

/// For a CPU: sums[sample, tile] = the sums over the positions of each tile. The terms are sum_each_column's.
template <class T, class Terms>
struct TileKernel {
  static constexpr Index kPositionsAhead = 32;

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Site& site) const {
    alignas(Site::kAlignment) double first[Site::kChannels] = {};
    alignas(Site::kAlignment) double second[Site::kChannels] = {};
    const Range tile = Range{site.sample * shape.positions, shape.positions}.share(site.w, tiles);
    using Sum = SumOf<T>;
    for (const Range run : tile.blocks(std::is_same_v<Sum, float> ? 64 : tile.count)) {
      alignas(Site::kAlignment) Sum of_first[Site::kChannels] = {};
      alignas(Site::kAlignment) Sum of_second[Site::kChannels] = {};
      for (Index position = run.first; position < run.end(); ++position) {
        const Index at = position * shape.channels + site.first_channel;
        Site::prefetch_after(values + at, kPositionsAhead * shape.channels);
        if (gradients != nullptr) Site::prefetch_after(gradients + at, kPositionsAhead * shape.channels);
        terms(Strip{site.sample, shape.channels, position, position + 1, 1, site.first_channel, site.count},
              of_first, of_second);
      }
      site.for_each([&](Index i) {
        first[i] += of_first[i];
        second[i] += of_second[i];
      });
    }
    double* own = sums + site.position * 2 * shape.channels + site.first_channel;
    site.for_each([&](Index i) {
      own[i] = first[i];
      own[shape.channels + i] = second[i];
    });
  }

  Terms terms;
  const T *values, *gradients;  ///< What the terms read. The second may be null.
  ChannelShape shape;
  Index tiles;
  double* sums;
};

/// Where the sums of each tile go. On a GPU a tile is a sample.
struct TileSums {
  KOKKOS_FORCEINLINE_FUNCTION void operator()(Index sample, Index c, double first, double second) const {
    sums[2 * sample * shape.channels + c] = first;
    sums[(2 * sample + 1) * shape.channels + c] = second;
    if (count >= 0 && c == 0) sums[2 * shape.channels] = count;
  }

  ChannelShape shape;
  Index tiles;
  double* sums;
  double count;  ///< Unless it is negative, these are the sums over the batch, and it follows them.
};

template <class T, class Terms>
void sum_tiles(const char* label, const TileSums& to, const T* values, const T* gradients,
               const Terms& terms) {
  const ChannelShape shape = to.shape;
  if constexpr (detail::kDeviceIsHost) {
    detail::for_each_site(label, {0, shape.batch * to.tiles}, {1, 1, to.tiles}, shape.channels,
                          TileKernel<T, Terms>{terms, values, gradients, shape, to.tiles, to.sums});
  } else {
    detail::sum_each_column<SumOf<T>, 2>(label, {shape.batch, shape.positions, shape.channels}, terms, to);
  }
}

template <class T>
void sum_moments(const TileSums& to, const T* values) {
  using Sum = SumOf<T>;
  sum_tiles<T>(
      "channel moments", to, values, nullptr, KOKKOS_LAMBDA(const Strip& strip, Sum* first, Sum* second) {
        strip.for_each(
            [&](Index, Index i, float value) {
              first[i] += value;
              second[i] += static_cast<Sum>(value) * value;
            },
            values);
      });
}

/// If G is not const, the gradients that the floor stops are zeroed in memory too.
template <class T, class G>
void sum_gradients(const TileSums& to, G* gradients, const T* values, const float* scales,
                   const float* shifts, float floor) {
  using Sum = SumOf<T>;
  sum_tiles<T>(
      "channel gradients", to, values, gradients, KOKKOS_LAMBDA(const Strip& strip, Sum* first, Sum* second) {
        const detail::ColumnValues scale = strip.of_columns(scales), shift = strip.of_columns(shifts);
        strip.for_each(
            [&](Index, Index i, auto& stored, float value) {
              const float passed = stored, gradient = value * scale[i] + shift[i] <= floor ? 0 : passed;
              if constexpr (!std::is_const_v<G>) stored = detail::exactly<T>(gradient);
              first[i] += gradient;
              second[i] += static_cast<Sum>(gradient) * value;
            },
            gradients, values);
      });
}

/// to[block, c] = the sum of from[block, r, c] over r. Unless `count` is negative, it follows them.
void sum_rows(Index blocks, Index rows, Index width, const double* from, double* to, double count) {
  detail::for_each_site(
      "add up channel sums", {0, blocks}, {}, width, KOKKOS_LAMBDA(const Site& site) {
        alignas(Site::kAlignment) double sums[Site::kChannels] = {};
        for (Index r = site.position * rows; r < (site.position + 1) * rows; ++r)
          site.for_each([&](Index i) { sums[i] += from[r * width + site.first_channel + i]; });
        site.for_each([&](Index i) { to[site.position * width + site.first_channel + i] = sums[i]; });
        if (count >= 0 && site.first_channel == 0) to[blocks * width] = count;
      });
}

}  // namespace

ChannelShape ChannelShape::for_batch_totals() const {
  return detail::kDeviceIsHost || batch == 0 ? *this : ChannelShape{1, batch * positions, channels};
}

Index ChannelSums::workspace_size(ChannelShape shape) {
  const Index tiles = tiles_of(shape);
  return 2 * (batch_doubles(shape) + shape.batch * 2 * shape.channels * (tiles > 1 ? 1 + tiles : 1));
}

ChannelSums::ChannelSums(ChannelShape shape, Floats workspace, Index counted_positions)
    : shape_(shape),
      tiles_(tiles_of(shape)),
      count_(static_cast<double>(shape.batch * counted_positions)),
      is_one_tile_(!detail::kDeviceIsHost && shape.batch == 1),
      of_batch_(reinterpret_cast<double*>(workspace.data()), 2 * shape.channels + 1),
      of_samples_(of_batch_.data() + (is_one_tile_ ? 0 : batch_doubles(shape)),
                  shape.batch * 2 * shape.channels),
      of_tiles_(of_samples_.data() + (tiles_ > 1 ? of_samples_.size() : 0), of_samples_.size() * tiles_) {}

void ChannelSums::add_moments(ConstTypedSpan x) {
  const TileSums to{shape_, tiles_, of_tiles_.data(), is_one_tile_ ? count_ : -1};
  x.data().visit([&](auto* values) { sum_moments(to, values); });
  add_up_tiles();
}

void ChannelSums::add_gradients(TypedSpan grad, ConstTypedSpan x, ConstFloats scale, ConstFloats shift,
                                float floor, bool writes_zeros) {
  const TileSums to{shape_, tiles_, of_tiles_.data(), is_one_tile_ ? count_ : -1};
  grad.data().visit([&]<class T>(T* gradients) {
    const auto sum = [&](auto* typed) {
      sum_gradients(to, typed, x.data().as<T>(), scale.data(), shift.data(), floor);
    };
    writes_zeros ? sum(gradients) : sum(static_cast<const T*>(gradients));
  });
  add_up_tiles();
}

void ChannelSums::add_up_tiles() {
  if (tiles_ > 1)
    sum_rows(shape_.batch, tiles_, 2 * shape_.channels, of_tiles_.data(), of_samples_.data(), -1);
}

Doubles ChannelSums::sum_over_batch() {
  if (!is_one_tile_)
    sum_rows(1, shape_.batch, 2 * shape_.channels, of_samples_.data(), of_batch_.data(), count_);
  return of_batch_;
}

void ChannelSums::store(SumTarget first, SumTarget second) const {
  const Index channels = shape_.channels;
  const double* sums = of_batch_.data();
  float *of_first = first.values.empty() ? nullptr : first.values.data(),
        *of_second = second.values.empty() ? nullptr : second.values.data();
  const bool adds_to_first = first.accumulate, adds_to_second = second.accumulate;
  detail::for_each(
      "store sums", channels, KOKKOS_LAMBDA(Index c) {
        detail::store_sum(of_first, c, sums[c], adds_to_first);
        detail::store_sum(of_second, c, sums[channels + c], adds_to_second);
      });
}

}  // namespace codistill
