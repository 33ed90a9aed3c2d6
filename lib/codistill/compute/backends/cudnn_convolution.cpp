#include <array>
#include <bit>
#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "codistill/compute/backends/cudnn.hpp"
#include "codistill/compute/cast.hpp"
#include "codistill/compute/convolution.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/core/backends/cuda.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {
namespace {

using cudnn::Descriptor;

/// A graph's names for x, the weight and y.
const std::vector<std::int64_t> kTensorIds{1, 2, 3};

/// In floats. That is enough for an engine that converts all three tensors to another layout.
Index engine_workspace(const Convolution& p) {
  return p.x_size() + p.y_size() + 4 * p.weight_size() + (1 << 22);
}

/// A tensor [outer, *spatial, channels]. cuDNN lists the channels second, wherever they lie.
Descriptor describe_tensor(std::int64_t id, DType dtype, Index outer, const Shape& spatial, Index channels,
                           Index alignment) {
  Shape shape{outer, channels}, strides(2 + spatial.size(), 1);
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  strides[0] = channels;
  for (std::size_t axis = shape.size() - 1; axis >= 2; --axis)
    strides[axis] = std::exchange(strides[0], strides[0] * shape[axis]);
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
      .finalize();
}

/// What cuDNN calls the parts of each pass.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t x, weight, y, window, alpha, beta;
};

constexpr std::array<PassNames, 3> kPassNames{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

/// It writes its result, and never adds to it: the fastest engines cannot.
Descriptor describe_operation(const Convolution& p, Index alignment) {
  const auto each = [&](Index WindowAxis::*member) { return p.window.each(member); };
  const Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
           Index{std::ssize(each(&WindowAxis::kernel))})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, each(&WindowAxis::padding))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, each(&WindowAxis::padding))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, each(&WindowAxis::stride))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, each(&WindowAxis::dilation))
      .finalize();
  const PassNames& names = kPassNames.at(p.pass);
  return Descriptor(names.operation)
      .set(names.x, describe_tensor(kTensorIds[0], p.dtype, p.batch, each(&WindowAxis::input), p.in_channels,
                                    alignment))
      .set(names.weight, describe_tensor(kTensorIds[1], p.dtype, p.out_channels, each(&WindowAxis::kernel),
                                         p.in_channels / p.groups, alignment))
      .set(names.y, describe_tensor(kTensorIds[2], p.dtype, p.batch, each(&WindowAxis::output),
                                    p.out_channels, alignment))
      .set(names.window, window)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
}

/// Whether an engine gives the same bits every time, and in the precision that was asked for.
bool has_wanted_numerics(const Descriptor& configuration, DType dtype) {
  const auto engine = configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  const auto notes = engine.at(0).read<cudnnBackendNumericalNote_t>(
      CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const bool is_fp32 = dtype == DType::float32 && !math_mode().allows_tf32;
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && is_fp32);
  });
}

void set_handle(const Descriptor& descriptor, cudnnBackendAttributeName_t name) {
  if (!cudnn::described_device) descriptor.set(name, CUDNN_TYPE_HANDLE, cudnn::handle());
}

/// For heuristics or a plan.
void set_described_device([[maybe_unused]] const Descriptor& descriptor, [[maybe_unused]] bool is_plan) {
#if CUDNN_VERSION >= 91100
  if (!cudnn::described_device) return;
  const std::string& json = cudnn::described_device->json;
  descriptor.set(is_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                 Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)
                     .set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                          std::vector(json.begin(), json.end()))
                     .finalize());
#endif
}

/// One pass of one convolution. It takes the engines in the order of cuDNN's heuristics. Timing them instead
/// would let a resumed run choose another, and end with other bits.
class ConvolutionPlan {
 public:
  ConvolutionPlan(const Convolution& p, Index alignment)
      : dtype_(p.dtype), most_bytes_(engine_workspace(p) * Index{sizeof(float)}) {
    const Descriptor operation = describe_operation(p, alignment);
    if (!operation.try_finalize()) return;
    graph_.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
    set_handle(graph_, CUDNN_ATTR_OPERATIONGRAPH_HANDLE);
    if (!graph_.try_finalize()) return;
    modes_ = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    take_next_engine();
  }

  bool has_engine() const { return plan_.has_value(); }

  /// With x, the weight and y. Returns false once every engine has refused.
  bool run(const std::vector<void*>& tensors, void* workspace) {
    const Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    arguments.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, kTensorIds)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finalize();
    for (; plan_; take_next_engine()) {
      const cudnnStatus_t status = cudnnBackendExecute(cudnn::handle(), plan_->get(), arguments.get());
      if (cudnn::is_refusal(status)) continue;
      cudnn::check(status, "cudnnBackendExecute");
      return true;
    }
    return false;
  }

 private:
  void take_next_engine() {
    plan_.reset();
    while (!plan_ && !(candidates_.empty() && modes_.empty())) {
      candidates_.empty() ? ask_heuristics() : try_first_candidate();
      heartbeat();
    }
  }

  void ask_heuristics() {
    constexpr Index kMostCandidates = 64;
    const Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph_)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, modes_.front());
    modes_.pop_front();
    set_described_device(heuristics, false);
    if (!heuristics.try_finalize()) return;
    const auto found =
        heuristics.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostCandidates);
    candidates_.assign(found.begin(), found.end());
  }

  void try_first_candidate() {
    const Descriptor configuration = candidates_.front(), plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    candidates_.pop_front();
    if (!has_wanted_numerics(configuration, dtype_)) return;
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    set_handle(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE);
    set_described_device(plan, true);
    if (plan.try_finalize() &&
        plan.read<Index>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0) <= most_bytes_)
      plan_ = plan;
  }

  DType dtype_;
  Index most_bytes_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  std::deque<cudnnBackendHeurMode_t> modes_;  ///< The heuristics that have not been asked yet.
  std::deque<Descriptor> candidates_;
  std::optional<Descriptor> plan_;
};

constexpr Index kUsualAlignment = 16;

/// Null for tensors that are too large for cuDNN's 32-bit indices.
ConvolutionPlan* plan_of(const Convolution& p, Index alignment) {
  if (std::max({p.x_size(), p.y_size(), p.weight_size()}) > std::numeric_limits<int>::max()) return nullptr;
  // Never destroyed: at exit, CUDA may be gone first.
  static auto* const plans = new std::map<Shape, ConvolutionPlan>;
  Shape key = p.key();
  key.insert(key.end(), {alignment, math_mode().allows_tf32 ? 1 : 0});
  ConvolutionPlan& plan = plans->try_emplace(key, p, alignment).first->second;
  return plan.has_engine() ? &plan : nullptr;
}

}  // namespace

Index detail::vendor_convolution_workspace(const Convolution& p, bool with_backward) {
  return Workspace::floats_for(p.weight_size(), p.dtype) +
         (with_backward ? Workspace::floats_for(p.x_size(), p.dtype) : 0) + engine_workspace(p);
}

bool detail::has_vendor_convolution(const Convolution& p) { return plan_of(p, kUsualAlignment) != nullptr; }

// cuDNN wants a weight in the layout of the activations, so it gets a copy that is [out, taps, in].
bool detail::try_vendor_convolution(const Convolution& p) {
  const Index in = p.in_channels / p.groups, taps = p.window.taps();
  const bool is_for_weight = p.pass == Convolution::backward_weight;
  Workspace workspace(p.workspace);
  const TypedSpan weight = workspace.take(p.weight_size(), p.dtype);
  const TypedSpan result = is_for_weight  ? weight
                           : p.accumulate ? workspace.take(p.x_size(), p.dtype)
                                          : p.result;

  std::vector<void*> tensors;
  std::uintptr_t addresses = kUsualAlignment;
  for (const ConstTypedSpan& tensor : {p.pass == Convolution::backward_data ? result : p.x,
                                       ConstTypedSpan(weight), p.pass == Convolution::forward ? result : p.y})
    addresses |=
        reinterpret_cast<std::uintptr_t>(tensors.emplace_back(const_cast<void*>(tensor.data().address())));
  ConvolutionPlan* plan = plan_of(p, Index{1} << std::countr_zero(addresses));
  if (plan == nullptr) return false;

  use_form(Form::vendor_convolution, p.dtype);
  if (!is_for_weight) transpose(p.weight, in, taps, weight);
  if (!plan->run(tensors, workspace.remainder().data())) {
    Console(true).warn("{} has refused to run a convolution on {}. It is unfolded instead, which is slower.",
                       convolution_library(), cuda::device_name());
    return false;
  }
  if (is_for_weight) {
    transpose(weight, taps, in, p.result, p.accumulate);
  } else if (p.accumulate) {
    cast(result, p.result, true);
  }
  return true;
}

}  // namespace codistill
