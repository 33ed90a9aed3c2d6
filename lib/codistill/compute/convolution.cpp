#include "codistill/compute/convolution.hpp"

#include "codistill/compute/cast.hpp"
#include "codistill/compute/detail/sites.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/compute/strided_gemm.hpp"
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

/// The sizes of the plain form of a pass. It unfolds a block of positions at a time.
struct Unfolding {
  Unfolding(const Convolution& p, bool is_backward_data)
      : positions{0, p.batch * (is_backward_data ? p.window.inputs() : p.window.outputs()).size()},
        k(p.window.taps() * ((is_backward_data ? p.out_channels : p.in_channels) / p.groups)),
        n((is_backward_data ? p.in_channels : p.out_channels) / p.groups),
        rows(std::min(positions.count, std::max<Index>(256, kBlockFloats / k))) {}

  /// The weight or its gradient, the unfolded windows, and one group's channels.
  Index workspace_size(const Convolution& p) const {
    return Workspace::floats_for(p.weight_size(), DType::float32) + Workspace::floats_for(rows * k, p.dtype) +
           Workspace::floats_for(group_size(p), p.dtype);
  }
  Index group_size(const Convolution& p) const { return p.groups > 1 ? rows * n : 0; }

  /// A CPU's second-level cache holds such a block, and a GPU is kept busy by one.
  static constexpr Index kBlockFloats = detail::kDeviceIsHost ? 1 << 17 : 1 << 23;

  Range positions;
  Index k, n, rows;  ///< The gemm of a block and a group is [rows, k] by [k, n].
};

/// columns[position, tap, c] = x[the input under that tap, c], or 0 in the padding.
template <class T>
void unfold_inputs(const Window& window, Range block, DeviceSpan<const T> x, GroupChannels channels,
                   DeviceSpan<T> columns) {
  const T* from = x.data() + channels.own.first;
  T* to = columns.data();
  zero(columns);
  detail::for_each_site(
      "unfold inputs", block, window.outputs(), channels.own.count, KOKKOS_LAMBDA(const Site& site) {
        T* row = to + (site.position - block.first) * window.taps() * channels.own.count + site.first_channel;
        detail::for_each_input(window, site, [&](Index tap, Index input) {
          site.store(
              row + tap * channels.own.count, false, [](Index, T value) { return value; },
              from + input * channels.all + site.first_channel);
        });
      });
}

/// columns[position, tap, c] = y[the output that read this input through that tap, c], or 0 if none did.
template <class T>
void unfold_outputs(const Window& window, Range block, DeviceSpan<const T> y, GroupChannels channels,
                    DeviceSpan<T> columns) {
  const T* from = y.data() + channels.own.first;
  T* to = columns.data();
  zero(columns);
  detail::for_each_site(
      "unfold outputs", block, window.inputs(), channels.own.count, KOKKOS_LAMBDA(const Site& site) {
        T* row = to + (site.position - block.first) * window.taps() * channels.own.count + site.first_channel;
        detail::for_each_output(window, site, [&](Index tap, Index output) {
          site.store(
              row + tap * channels.own.count, false, [](Index, T value) { return value; },
              from + output * channels.all + site.first_channel);
        });
      });
}

void multiply(const Gemm& problem) {
  gemm(problem);
  heartbeat();
}

/// The forward pass, or that for the gradient of x, which is a convolution of the gradient of y.
template <class T>
void convolve_tensor(const Convolution& p) {
  const bool is_forward = p.pass == Convolution::forward;
  const Unfolding plan(p, !is_forward);
  Workspace workspace(p.workspace);
  const TypedSpan weight = workspace.take(p.weight_size(), p.dtype);
  const DeviceSpan<T> unfolded = workspace.take(plan.rows * plan.k, p.dtype).as<T>();
  T* of_group = workspace.take(plan.group_size(p), p.dtype).data().as<T>();
  // To [groups, out, taps, in] for the forward pass, and to [groups, taps, out, in] for the other.
  transpose(p.weight, p.in_channels / p.groups * (is_forward ? 1 : p.out_channels / p.groups),
            p.window.taps(), weight);
  const Index channels = plan.n * p.groups;
  for (const Range block : plan.positions.blocks(plan.rows)) {
    const DeviceSpan<T> columns = unfolded.first(block.count * plan.k);
    for (Index group = 0; group < p.groups; ++group) {
      if (is_forward) {
        unfold_inputs(p.window, block, p.x.as<T>(), {p.in_channels, p.groups, group}, columns);
      } else {
        unfold_outputs(p.window, block, p.y.as<T>(), {p.out_channels, p.groups, group}, columns);
      }
      T* result = p.result.data().as<T>() + block.first * channels + group * plan.n;
      T* product = p.groups > 1 ? of_group : result;
      multiply({block.count,
                plan.n,
                plan.k,
                {columns.data()},
                {weight.data() + group * plan.k * plan.n, is_forward},
                product,
                p.accumulate && p.groups == 1});
      if (p.groups > 1) copy_rows(block.count, plan.n, {product, plan.n}, {result, channels}, p.accumulate);
    }
  }
}

template <class T>
void weight_gradient(const Convolution& p) {
  const Unfolding plan(p, false);
  Workspace workspace(p.workspace);
  const TypedSpan gradient = workspace.take(p.weight_size(), DType::float32);  // [groups, out, taps, in]
  const DeviceSpan<T> unfolded = workspace.take(plan.rows * plan.k, p.dtype).as<T>();
  T* of_group = workspace.take(plan.group_size(p), p.dtype).data().as<T>();
  for (const Range block : plan.positions.blocks(plan.rows)) {
    const DeviceSpan<T> columns = unfolded.first(block.count * plan.k);
    for (Index group = 0; group < p.groups; ++group) {
      unfold_inputs(p.window, block, p.x.as<T>(), {p.in_channels, p.groups, group}, columns);
      const T* grad_y = p.y.data().as<T>() + block.first * p.out_channels + group * plan.n;
      if (p.groups > 1) copy_rows(block.count, plan.n, {grad_y, p.out_channels}, {of_group, plan.n});
      multiply({plan.n,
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

/// With one tap and no stride, x is already the matrix that a convolution multiplies.
bool is_matrix_product(const Convolution& p) {
  const auto is_plain = [](const WindowAxis& axis) { return axis.kernel == 1 && axis.tiles_input(); };
  return !detail::kDeviceIsHost && p.groups == 1 && is_plain(p.window.depth) && is_plain(p.window.height) &&
         is_plain(p.window.width);
}

void multiply_directly(const Convolution& p) {
  const Index rows = p.batch * p.window.inputs().size(), in = p.in_channels, out = p.out_channels;
  const TypedPointer result = p.result.data();
  if (p.pass == Convolution::forward)
    return gemm({rows, out, in, {p.x.data()}, {p.weight.data(), true}, result});
  if (p.pass == Convolution::backward_data)
    return gemm({rows, in, out, {p.y.data()}, {p.weight.data()}, result, p.accumulate});
  gemm({out, in, rows, {p.y.data(), true}, {p.x.data()}, result, p.accumulate});
}

}  // namespace

Form convolution_form(const Convolution& p) {
  if (is_matrix_product(p)) return gemm_form();
  return !math_mode().is_reproducible && detail::has_vendor_convolution(p) ? Form::vendor_convolution
                                                                           : Form::unfolded_convolution;
}

Index convolution_workspace(const Convolution& p, bool with_backward) {
  return std::max({Unfolding(p, false).workspace_size(p), Unfolding(p, with_backward).workspace_size(p),
                   detail::vendor_convolution_workspace(p, with_backward),
                   with_backward ? detail::pair_convolution_workspace(p) : 0});
}

void convolve(const Convolution& p) {
  if (is_matrix_product(p)) return multiply_directly(p);
  const bool is_done = p.batch > 0 && !math_mode().is_reproducible &&
                       (detail::try_pair_convolution(p) || detail::try_direct_convolution(p) ||
                        detail::try_vendor_convolution(p));
  if (is_done) return;
  use_form(Form::unfolded_convolution, p.dtype);
  plain_convolve(p);
}

void plain_convolve(const Convolution& p) {
  if (p.batch == 0) return p.accumulate ? void() : zero(p.result);
  const bool is_narrow = p.dtype == DType::bfloat16;
  if (p.pass == Convolution::backward_weight)
    return is_narrow ? weight_gradient<BFloat16>(p) : weight_gradient<float>(p);
  is_narrow ? convolve_tensor<BFloat16>(p) : convolve_tensor<float>(p);
}

}  // namespace codistill
