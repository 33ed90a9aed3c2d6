#include "codistill/compute/channel_sums.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/math.hpp"
#include "codistill/compute/detail/sites.hpp"

namespace codistill {
namespace {

using detail::Site;

Index tiles_of(ChannelShape shape) {
  return std::min<Index>(divide_up(shape.positions, detail::kDeviceIsHost ? 4096 : 64), 1024);
}

Index batch_doubles(ChannelShape shape) { return 2 * shape.channels + 2; }

template <class Sum>
struct TwoTerms {
  Sum first, second;
};

/// Short runs of bfloat16 are first summed in float32, whose error is far below that of the values
/// themselves.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, BFloat16>, float, double>;

/// sums[sample, tile] = the sums of terms(element, [sample, channel]) over the positions of each tile.
template <class T, class Terms>
struct TileKernel {
  static constexpr Index kPositionsAhead = 32;

  KOKKOS_FORCEINLINE_FUNCTION void operator()(const Site& site) const {
    alignas(Site::kAlignment) double first[Site::kChannels] = {};
    alignas(Site::kAlignment) double second[Site::kChannels] = {};
    const Index of_sample = site.sample * shape.channels + site.first_channel;
    const Range tile = Range{site.sample * shape.positions, shape.positions}.share(site.w, tiles);
    using Sum = SumOf<T>;
    for (const Range run : tile.blocks(std::is_same_v<Sum, float> ? 64 : tile.count)) {
      alignas(Site::kAlignment) Sum of_first[Site::kChannels] = {};
      alignas(Site::kAlignment) Sum of_second[Site::kChannels] = {};
      for (Index position = run.first; position < run.end(); ++position) {
        const Index at = position * shape.channels + site.first_channel;
        Site::prefetch_after(values + at, kPositionsAhead * shape.channels);
        if (gradients != nullptr) Site::prefetch_after(gradients + at, kPositionsAhead * shape.channels);
        site.for_each([&](Index i) {
          const TwoTerms<Sum> both = terms(at + i, of_sample + i);
          of_first[i] += both.first;
          of_second[i] += both.second;
        });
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

template <class T, class Terms>
void sum_tiles(const char* label, ChannelShape shape, Index tiles, Doubles sums, const T* values,
               const T* gradients, const Terms& terms) {
  detail::for_each_site(label, {0, shape.batch * tiles}, {1, 1, tiles}, shape.channels,
                        TileKernel<T, Terms>{terms, values, gradients, shape, tiles, sums.data()});
}

template <class T>
void sum_moments(ChannelShape shape, Index tiles, Doubles sums, const T* values) {
  sum_tiles<T>(
      "channel moments", shape, tiles, sums, values, nullptr, KOKKOS_LAMBDA(Index at, Index /*channel*/) {
        const SumOf<T> value = values[at];
        return TwoTerms<SumOf<T>>{value, value * value};
      });
}

template <class T>
void sum_gradients(ChannelShape shape, Index tiles, Doubles sums, T* gradients, const T* values,
                   const float* scales, const float* shifts, float floor) {
  sum_tiles<T>(
      "channel gradients", shape, tiles, sums, values, gradients, KOKKOS_LAMBDA(Index at, Index channel) {
        const float value = values[at], passed = gradients[at];
        const float gradient = value * scales[channel] + shifts[channel] <= floor ? 0 : passed;
        gradients[at] = detail::exactly<T>(gradient);
        return TwoTerms<SumOf<T>>{gradient, static_cast<SumOf<T>>(gradient) * value};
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

Index ChannelSums::workspace_size(ChannelShape shape) {
  const Index tiles = tiles_of(shape);
  return 2 * (batch_doubles(shape) + shape.batch * 2 * shape.channels * (tiles > 1 ? 1 + tiles : 1));
}

ChannelSums::ChannelSums(ChannelShape shape, Floats workspace)
    : shape_(shape),
      tiles_(tiles_of(shape)),
      of_batch_(reinterpret_cast<double*>(workspace.data()), 2 * shape.channels + 1),
      of_samples_(of_batch_.data() + batch_doubles(shape), shape.batch * 2 * shape.channels),
      of_tiles_(of_samples_.data() + (tiles_ > 1 ? of_samples_.size() : 0), of_samples_.size() * tiles_) {}

void ChannelSums::add_moments(ConstTypedSpan x) {
  x.data().visit([&](auto* values) { sum_moments(shape_, tiles_, of_tiles_, values); });
  add_up_tiles();
}

void ChannelSums::add_gradients(TypedSpan grad, ConstTypedSpan x, ConstFloats scale, ConstFloats shift,
                                float floor) {
  grad.data().visit([&]<class T>(T* gradients) {
    sum_gradients(shape_, tiles_, of_tiles_, gradients, x.data().as<T>(), scale.data(), shift.data(), floor);
  });
  add_up_tiles();
}

void ChannelSums::add_up_tiles() {
  if (tiles_ > 1)
    sum_rows(shape_.batch, tiles_, 2 * shape_.channels, of_tiles_.data(), of_samples_.data(), -1);
}

Doubles ChannelSums::sum_over_batch(Index positions) {
  sum_rows(1, shape_.batch, 2 * shape_.channels, of_samples_.data(), of_batch_.data(),
           static_cast<double>(shape_.batch * positions));
  return of_batch_;
}

void store_sums(DeviceSpan<const double> from, Floats to, bool accumulate) {
  const double* sum = from.data();
  float* value = to.data();
  detail::for_each(
      "store sums", to.size(),
      KOKKOS_LAMBDA(Index i) { value[i] = static_cast<float>(sum[i]) + (accumulate ? value[i] : 0); });
}

}  // namespace codistill
