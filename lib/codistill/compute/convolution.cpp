#include "codistill/compute/convolution.hpp"

#include "codistill/compute/detail/loops.hpp"
#include "codistill/compute/detail/sites.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

using detail::Site;

/// One group's channels of a tensor [positions, channels].
struct GroupChannels {
  GroupChannels(Index channels, Index groups, Index group)
      : all(channels), own(Range{0, channels}.share(group, groups)) {}

  Index all;
  Range own;
};

/// How the plain form of a pass divides its workspace. It unfolds a block of positions at a time.
struct Unfolding {
  Unfolding(const Convolution& p, bool is_backward_data)
      : positions{0, p.batch * (is_backward_data ? p.window.inputs() : p.window.outputs()).size()},
        k(p.window.taps() * ((is_backward_data ? p.out_channels : p.in_channels) / p.groups)),
        n((is_backward_data ? p.in_channels : p.out_channels) / p.groups),
        rows(std::min(positions.count, std::max<Index>(256, kBlockFloats / k))),
        weight{0, p.weight_size()},
        columns{aligned_size(weight.end()), rows * k},
        of_group{aligned_size(columns.end()), p.groups > 1 ? rows * n : 0} {}

  /// A CPU's second-level cache holds such a block, and a GPU is kept busy by one.
  static constexpr Index kBlockFloats = detail::kDeviceIsHost ? 1 << 17 : 1 << 23;

  Range positions;
  Index k, n, rows;  ///< The gemm of a block and a group is [rows, k] by [k, n].
  Range weight, columns, of_group;
};

/// columns[position, tap, c] = x[the input under that tap, c], or 0 in the padding.
void unfold_inputs(const Window& window, Range block, ConstFloats x, GroupChannels channels, Floats columns) {
  const float* from = x.data() + channels.own.first;
  float* to = columns.data();
  zero(columns);
  detail::for_each_site(
      "unfold inputs", block, window.outputs(), channels.own.count, KOKKOS_LAMBDA(const Site& site) {
        float* row =
            to + (site.position - block.first) * window.taps() * channels.own.count + site.first_channel;
        detail::for_each_input(window, site, [&](Index tap, Index input) {
          site.for_each([&](Index i) {
            row[tap * channels.own.count + i] = from[input * channels.all + site.first_channel + i];
          });
        });
      });
}

/// columns[position, tap, c] = y[the output that read this input through that tap, c], or 0 if none did.
void unfold_outputs(const Window& window, Range block, ConstFloats y, GroupChannels channels,
                    Floats columns) {
  const float* from = y.data() + channels.own.first;
  float* to = columns.data();
  zero(columns);
  detail::for_each_site(
      "unfold outputs", block, window.inputs(), channels.own.count, KOKKOS_LAMBDA(const Site& site) {
        float* row =
            to + (site.position - block.first) * window.taps() * channels.own.count + site.first_channel;
        detail::for_each_output(window, site, [&](Index tap, Index output) {
          site.for_each([&](Index i) {
            row[tap * channels.own.count + i] = from[output * channels.all + site.first_channel + i];
          });
        });
      });
}

/// Between matrices whose rows begin so many floats apart.
void copy_rows(Index rows, Index width, const float* from, Index from_stride, float* to, Index to_stride,
               bool accumulate) {
  detail::for_each(
      "copy a group", rows, width, KOKKOS_LAMBDA(Index r, Index c) {
        to[r * to_stride + c] = from[r * from_stride + c] + (accumulate ? to[r * to_stride + c] : 0);
      });
}

void multiply(const Convolution& p, Gemm problem) {
  problem.precision = p.precision;
  problem.in_order = p.in_order;
  gemm(problem);
  heartbeat();
}

/// The forward pass, or that for the gradient of x, which is a convolution of the gradient of y.
void convolve_tensor(const Convolution& p) {
  const bool is_forward = p.pass == Convolution::forward;
  const Unfolding plan(p, !is_forward);
  const Floats weight = p.workspace.subspan(plan.weight);
  // To [groups, out, taps, in] for the forward pass, and to [groups, taps, out, in] for the other.
  transpose(p.weight, p.in_channels / p.groups * (is_forward ? 1 : p.out_channels / p.groups),
            p.window.taps(), weight);
  const Index channels = plan.n * p.groups;
  for (const Range block : plan.positions.blocks(plan.rows)) {
    const Floats columns = p.workspace.subspan(plan.columns).first(block.count * plan.k);
    for (Index group = 0; group < p.groups; ++group) {
      if (is_forward) {
        unfold_inputs(p.window, block, p.x, {p.in_channels, p.groups, group}, columns);
      } else {
        unfold_outputs(p.window, block, p.y, {p.out_channels, p.groups, group}, columns);
      }
      float* result = p.result.data() + block.first * channels + group * plan.n;
      float* product = p.groups > 1 ? p.workspace.subspan(plan.of_group).data() : result;
      multiply(p, {block.count,
                   plan.n,
                   plan.k,
                   {columns.data()},
                   {weight.data() + group * plan.k * plan.n, is_forward},
                   product,
                   p.accumulate && p.groups == 1});
      if (p.groups > 1) copy_rows(block.count, plan.n, product, plan.n, result, channels, p.accumulate);
    }
  }
}

void weight_gradient(const Convolution& p) {
  const Unfolding plan(p, false);
  const Floats gradient = p.workspace.subspan(plan.weight);  // [groups, out, taps, in]
  for (const Range block : plan.positions.blocks(plan.rows)) {
    const Floats columns = p.workspace.subspan(plan.columns).first(block.count * plan.k);
    for (Index group = 0; group < p.groups; ++group) {
      unfold_inputs(p.window, block, p.x, {p.in_channels, p.groups, group}, columns);
      const float* grad_y = p.y.data() + block.first * p.out_channels + group * plan.n;
      float* of_group = p.workspace.subspan(plan.of_group).data();
      if (p.groups > 1) copy_rows(block.count, plan.n, grad_y, p.out_channels, of_group, plan.n, false);
      multiply(p, {plan.n,
                   plan.k,
                   block.count,
                   {p.groups > 1 ? of_group : grad_y, true},
                   {columns.data()},
                   gradient.data() + group * plan.n * plan.k,
                   block.first > 0});
    }
  }
  transpose(gradient, p.window.taps(), p.in_channels / p.groups, p.result, p.accumulate);
}

}  // namespace

Index convolution_workspace(const Convolution& p, bool with_backward) {
  return std::max({Unfolding(p, false).of_group.end(), Unfolding(p, with_backward).of_group.end(),
                   detail::vendor_convolution_workspace(p, with_backward)});
}

void convolve(const Convolution& p) {
  if (p.batch == 0 || p.in_order || !(detail::try_direct_convolution(p) || detail::try_vendor_convolution(p)))
    plain_convolve(p);
}

void plain_convolve(const Convolution& p) {
  if (p.batch > 0) return p.pass == Convolution::backward_weight ? weight_gradient(p) : convolve_tensor(p);
  if (!p.accumulate) zero(p.result);
}

}  // namespace codistill
