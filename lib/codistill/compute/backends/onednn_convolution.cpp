#include <map>

#include "codistill/compute/backends/onednn.hpp"
#include "codistill/compute/convolution.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/math_mode.hpp"

// Activations are channels last in every layer, which oneDNN's kernels read in place. Weights are reordered
// into the blocks that each kernel asks for.
namespace codistill {
namespace {

using Descriptor = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

Shape followed_by(Shape first, const Shape& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// A convolution as oneDNN describes it.
struct Geometry {
  explicit Geometry(const Convolution& p)
      : stride(p.window.each(&WindowAxis::stride)),
        gaps(p.window.each(&WindowAxis::dilation)),
        padding(p.window.each(&WindowAxis::padding)) {
    const auto type = onednn::type_of(p.dtype);
    const auto weight_type =
        onednn::type_of(p.pass == Convolution::backward_weight ? DType::float32 : p.dtype);
    const bool is_volume = stride.size() == 3;
    const Tag channels_last = is_volume ? Tag::ndhwc : Tag::nhwc;
    x = {followed_by({p.batch, p.in_channels}, p.window.each(&WindowAxis::input)), type, channels_last};
    y = {followed_by({p.batch, p.out_channels}, p.window.each(&WindowAxis::output)), type, channels_last};
    Shape shape = followed_by({p.out_channels / p.groups, p.in_channels / p.groups},
                              p.window.each(&WindowAxis::kernel));
    if (p.groups > 1) shape.insert(shape.begin(), p.groups);
    weight = {shape, weight_type,
              shape.size() == 4   ? Tag::abcd
              : shape.size() == 5 ? Tag::abcde
                                  : Tag::abcdef};
    any_weight = {shape, weight_type, Tag::any};
    forward_weight = {shape, type, Tag::any};
    for (Index& gap : gaps) --gap;
  }

#if DNNL_VERSION_MAJOR >= 3
  dnnl::convolution_forward::primitive_desc forward() const {
    return {onednn::engine(), dnnl::prop_kind::forward_training,
            kDirect,          x,
            forward_weight,   y,
            stride,           gaps,
            padding,          padding,
            attributes};
  }
  template <class Pass>
  typename Pass::primitive_desc backward() const {
    return {onednn::engine(), kDirect, x,         any_weight, y, stride, gaps,
            padding,          padding, forward(), attributes};
  }
#else
  dnnl::convolution_forward::primitive_desc forward() const {
    return {
        {dnnl::prop_kind::forward_training, kDirect, x, forward_weight, y, stride, gaps, padding, padding},
        attributes,
        onednn::engine()};
  }
  template <class Pass>
  typename Pass::primitive_desc backward() const {
    return {
        {kDirect, x, any_weight, y, stride, gaps, padding, padding}, attributes, onednn::engine(), forward()};
  }
#endif

  static constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  Shape stride, gaps, padding;
  Descriptor x, y, weight, any_weight, forward_weight;
  dnnl::primitive_attr attributes;
};

/// Shapes for which oneDNN's kernels write outside their buffers: the weight's gradient of a strided 1×1
/// convolution with few channels (its issue 6035), and padding that is wider than the input (5942).
bool overruns_in_onednn(const Convolution& p) {
  const std::array axes{p.window.depth, p.window.height, p.window.width};
  const bool is_strided = std::ranges::any_of(axes, [](const WindowAxis& axis) { return axis.stride > 1; });
  const bool has_partial_block = p.in_channels / p.groups % 16 != 0;
  return (p.pass == Convolution::backward_weight && p.window.taps() == 1 && is_strided &&
          has_partial_block) ||
         std::ranges::any_of(axes, [](const WindowAxis& axis) { return axis.padding > axis.input; });
}

/// Shapes for which the bfloat16 kernels of oneDNN 2.6 give wrong gradients: that of x for a 1×1 convolution
/// with an odd number of outputs, and that of the weight for a stride over 2, or a padded input no longer
/// than the window.
bool is_wrong_in_onednn(const Convolution& p) {
  if (p.dtype != DType::bfloat16 || p.pass == Convolution::forward) return false;
  if (p.pass == Convolution::backward_data) return p.window.taps() == 1 && p.out_channels / p.groups % 2 != 0;
  return std::ranges::any_of(
      std::array{p.window.depth, p.window.height, p.window.width}, [](const WindowAxis& axis) {
        return axis.stride > 2 || (axis.padding > 0 && axis.input <= axis.dilation * (axis.kernel - 1) + 1);
      });
}

/// One pass of one convolution, compiled.
class Primitive {
 public:
  explicit Primitive(const Convolution& p) : geometry_(p) {
    const auto take = [&](const dnnl::primitive_desc& plan, const Descriptor& weight) {
      const std::string_view kind = plan.impl_info_str();
      const bool unfolds = kind.find("gemm:") != std::string_view::npos;
      is_tuned_ = !kind.starts_with("ref") && !(unfolds && p.window.outputs().size() <= 64);
      compute_ = dnnl::primitive(plan);
      blocked_ = weight;
    };
    if (p.pass == Convolution::forward) {
      const auto plan = geometry_.forward();
      take(plan, plan.weights_desc());
    } else if (p.pass == Convolution::backward_data) {
      const auto plan = geometry_.backward<dnnl::convolution_backward_data>();
      take(plan, plan.weights_desc());
    } else {
      const auto plan = geometry_.backward<dnnl::convolution_backward_weights>();
      take(plan, plan.diff_weights_desc());
    }
    const bool reads_weight = p.pass != Convolution::backward_weight;
    reorder_ = dnnl::reorder({onednn::engine(), reads_weight ? geometry_.weight : blocked_, onednn::engine(),
                              reads_weight ? blocked_ : geometry_.weight});
  }

  /// Where oneDNN has no kernel for a shape, it takes its reference code, or unfolds one sample at a time.
  /// The plain form unfolds many at once, which is several times as fast if they are small.
  bool is_tuned() const { return is_tuned_; }

  /// Writes to `result`, whatever `p` says.
  void run(const Convolution& p, TypedSpan result) const {
    dnnl::stream& stream = onednn::stream();
    const auto view = [](const Descriptor& layout, ConstTypedSpan values) {
      return onednn::view(layout, values.data());
    };
    const dnnl::memory blocked = blocked_weight();
    const auto reorder = [&](const dnnl::memory& from, const dnnl::memory& to) {
      reorder_.execute(stream, {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
    };
    if (p.pass != Convolution::backward_weight) reorder(view(geometry_.weight, p.weight), blocked);
    if (p.pass == Convolution::forward) {
      compute_.execute(stream, {{DNNL_ARG_SRC, view(geometry_.x, p.x)},
                                {DNNL_ARG_WEIGHTS, blocked},
                                {DNNL_ARG_DST, view(geometry_.y, result)}});
    } else if (p.pass == Convolution::backward_data) {
      compute_.execute(stream, {{DNNL_ARG_DIFF_DST, view(geometry_.y, p.y)},
                                {DNNL_ARG_WEIGHTS, blocked},
                                {DNNL_ARG_DIFF_SRC, view(geometry_.x, result)}});
    } else {
      compute_.execute(stream, {{DNNL_ARG_SRC, view(geometry_.x, p.x)},
                                {DNNL_ARG_DIFF_DST, view(geometry_.y, p.y)},
                                {DNNL_ARG_DIFF_WEIGHTS, blocked}});
      reorder(blocked, view(geometry_.weight, result));
    }
    stream.wait();
  }

 private:
  /// All layers share one buffer. It is not in the workspace, because only oneDNN knows its padding.
  dnnl::memory blocked_weight() const {
    thread_local dnnl::memory buffer;
    if (!buffer || buffer.get_desc().get_size() < blocked_.get_size()) buffer = {blocked_, onednn::engine()};
    return {blocked_, onednn::engine(), buffer.get_data_handle()};
  }

  Geometry geometry_;
  Descriptor blocked_;
  dnnl::primitive compute_, reorder_;
  bool is_tuned_ = false;
};

}  // namespace

// oneDNN's backward passes cannot add to their result, so they may need room for it.
Index detail::vendor_convolution_workspace(const Convolution& p, bool with_backward) {
  return with_backward ? std::max(p.x_size(), p.weight_size()) : 0;
}

bool detail::try_vendor_convolution(const Convolution& p) {
  thread_local std::map<Shape, Primitive> compiled;
  if (overruns_in_onednn(p) || is_wrong_in_onednn(p) ||
      (p.dtype == DType::bfloat16 && bfloat16_support() == BFloat16Support::none))
    return false;
  limit_library_threads();
  const TypedSpan result =
      p.accumulate ? TypedSpan({p.workspace.data(), p.result.dtype()}, p.result.size()) : p.result;
  return onednn::attempt("a convolution", [&] {
    const Primitive& primitive = compiled.try_emplace(p.key(), p).first->second;
    if (!primitive.is_tuned()) return false;
    primitive.run(p, result);
    if (p.accumulate) add_elements(p.result, result);
    return true;
  });
}

std::string convolution_library() { return matrix_library(); }

}  // namespace codistill
