#include <cudnn.h>

#include <array>
#include <limits>
#include <map>
#include <optional>

#include "codistill/compute/convolution.hpp"
#include "codistill/compute/layer_kernels.hpp"
#include "codistill/compute/math_mode.hpp"
#include "codistill/core/backends/cuda.hpp"
#include "codistill/core/error.hpp"

// cuDNN wants a weight in the layout of the activations, so it gets a copy that is [out, taps, in].
namespace codistill {
namespace {

void check_cudnn(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(ExitCode::failed, "{} failed on {}: {}.", call, cuda::device_name(),
              cudnnGetErrorString(status));
}

/// Kept for life, on Kokkos's stream.
cudnnHandle_t cudnn_handle() {
  cudaStream_t stream = cuda::kernel_stream();
  static cudnnHandle_t made = [stream] {
    cudnnHandle_t fresh = nullptr;
    check_cudnn(cudnnCreate(&fresh), "cudnnCreate");
    check_cudnn(cudnnSetStream(fresh, stream), "cudnnSetStream");
    return fresh;
  }();
  return made;
}

std::vector<int> as_ints(Shape first, const Shape& rest = {}) {
  first.insert(first.end(), rest.begin(), rest.end());
  return {first.begin(), first.end()};
}

/// One pass of one convolution. Its descriptors are kept for life, like the handle.
class CudnnPlan {
 public:
  explicit CudnnPlan(const Convolution& p) {
    const cudnnDataType_t type = p.dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    describe_tensor(x_, type, as_ints({p.batch, p.in_channels}, p.window.each(&WindowAxis::input)));
    describe_tensor(y_, type, as_ints({p.batch, p.out_channels}, p.window.each(&WindowAxis::output)));
    const auto shape =
        as_ints({p.out_channels, p.in_channels / p.groups}, p.window.each(&WindowAxis::kernel));
    const auto axes = static_cast<int>(shape.size());
    check_cudnn(cudnnCreateFilterDescriptor(&weight_), "cudnnCreateFilterDescriptor");
    check_cudnn(cudnnSetFilterNdDescriptor(weight_, type, CUDNN_TENSOR_NHWC, axes, shape.data()),
                "cudnnSetFilterNdDescriptor");
    check_cudnn(cudnnCreateConvolutionDescriptor(&window_), "cudnnCreateConvolutionDescriptor");
    check_cudnn(cudnnSetConvolutionNdDescriptor(window_, axes - 2,
                                                as_ints(p.window.each(&WindowAxis::padding)).data(),
                                                as_ints(p.window.each(&WindowAxis::stride)).data(),
                                                as_ints(p.window.each(&WindowAxis::dilation)).data(),
                                                CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
                "cudnnSetConvolutionNdDescriptor");
    check_cudnn(cudnnSetConvolutionGroupCount(window_, static_cast<int>(p.groups)),
                "cudnnSetConvolutionGroupCount");
    // cuDNN's default rounds the operands to TF32.
    check_cudnn(cudnnSetConvolutionMathType(window_, p.dtype == DType::bfloat16 ? CUDNN_TENSOR_OP_MATH
                                                     : math_mode().allows_tf32  ? CUDNN_DEFAULT_MATH
                                                                                : CUDNN_FMA_MATH),
                "cudnnSetConvolutionMathType");

    if (p.pass == Convolution::forward) {
      choose<cudnnConvolutionFwdAlgoPerf_t>(p, cudnnGetConvolutionForwardAlgorithm_v7,
                                            cudnnGetConvolutionForwardWorkspaceSize, x_, weight_, y_);
    } else if (p.pass == Convolution::backward_data) {
      choose<cudnnConvolutionBwdDataAlgoPerf_t>(p, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                cudnnGetConvolutionBackwardDataWorkspaceSize, weight_, y_,
                                                x_);
    } else {
      choose<cudnnConvolutionBwdFilterAlgoPerf_t>(p, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                  cudnnGetConvolutionBackwardFilterWorkspaceSize, x_, y_,
                                                  weight_);
    }
  }

  bool has_algorithm() const { return algorithm_.has_value(); }

  void run(const Convolution& p) const {
    const Index in = p.in_channels / p.groups;
    const TypedSpan weight({p.workspace.data(), p.dtype}, p.weight_size());
    float* scratch = p.workspace.data() + weight_room(p);
    const std::size_t bytes = scratch_size(p) * sizeof(float);
    const int algorithm = algorithm_.value_or(0);
    const float one = 1, none = 0;
    if (p.pass != Convolution::backward_weight) transpose(p.weight, in, p.window.taps(), weight);
    if (p.pass == Convolution::forward) {
      check_cudnn(cudnnConvolutionForward(cudnn_handle(), &one, x_, p.x.data().address(), weight_,
                                          weight.data().address(), window_,
                                          static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), scratch, bytes,
                                          &none, y_, p.result.data().address()),
                  "cudnnConvolutionForward");
    } else if (p.pass == Convolution::backward_data) {
      check_cudnn(cudnnConvolutionBackwardData(
                      cudnn_handle(), &one, weight_, weight.data().address(), y_, p.y.data().address(),
                      window_, static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm), scratch, bytes,
                      p.accumulate ? &one : &none, x_, p.result.data().address()),
                  "cudnnConvolutionBackwardData");
    } else {
      check_cudnn(cudnnConvolutionBackwardFilter(cudnn_handle(), &one, x_, p.x.data().address(), y_,
                                                 p.y.data().address(), window_,
                                                 static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm),
                                                 scratch, bytes, &none, weight_, weight.data().address()),
                  "cudnnConvolutionBackwardFilter");
      transpose(weight, p.window.taps(), in, p.result, p.accumulate);
    }
  }

  // The workspace holds the weight, and then, at a multiple of 256 bytes, cuDNN's own scratch. That is enough
  // for an algorithm that converts all three tensors to another layout.
  static Index weight_room(const Convolution& p) { return divide_up(p.weight_size(), 64) * 64; }
  static Index scratch_size(const Convolution& p) {
    return p.x_size() + p.y_size() + 4 * p.weight_size() + (1 << 20);
  }

 private:
  static void describe_tensor(cudnnTensorDescriptor_t& descriptor, cudnnDataType_t type,
                              const std::vector<int>& shape) {
    check_cudnn(cudnnCreateTensorDescriptor(&descriptor), "cudnnCreateTensorDescriptor");
    check_cudnn(cudnnSetTensorNdDescriptorEx(descriptor, CUDNN_TENSOR_NHWC, type,
                                             static_cast<int>(shape.size()), shape.data()),
                "cudnnSetTensorNdDescriptorEx");
  }

  /// The first that cuDNN's heuristics name, of those that are deterministic and fit the scratch. Timing them
  /// instead would let a resumed run choose another, and end with other bits.
  template <class Candidate, class List, class Measure, class First, class Second, class Result>
  void choose(const Convolution& p, List list, Measure measure, First first, Second second, Result result) {
    std::array<Candidate, 32> candidates{};
    int count = 0;
    if (list(cudnn_handle(), first, second, window_, result, static_cast<int>(candidates.size()), &count,
             candidates.data()) != CUDNN_STATUS_SUCCESS)
      return;
    for (const Candidate& candidate : std::span(candidates).first(count)) {
      std::size_t bytes = 0;
      if (candidate.status != CUDNN_STATUS_SUCCESS || candidate.determinism != CUDNN_DETERMINISTIC ||
          measure(cudnn_handle(), first, second, window_, result, candidate.algo, &bytes) !=
              CUDNN_STATUS_SUCCESS ||
          bytes > scratch_size(p) * sizeof(float)) {
        continue;
      }
      algorithm_ = candidate.algo;
      return;
    }
  }

  cudnnTensorDescriptor_t x_ = nullptr, y_ = nullptr;
  cudnnFilterDescriptor_t weight_ = nullptr;
  cudnnConvolutionDescriptor_t window_ = nullptr;
  std::optional<int> algorithm_;
};

}  // namespace

Index detail::vendor_convolution_workspace(const Convolution& p, bool /*with_backward*/) {
  return CudnnPlan::weight_room(p) + CudnnPlan::scratch_size(p);
}

bool detail::try_vendor_convolution(const Convolution& p) {
  static std::map<Shape, CudnnPlan> plans;
  // cuDNN counts a tensor's elements in 32 bits.
  if (std::max({p.x_size(), p.y_size(), p.weight_size()}) > std::numeric_limits<int>::max()) return false;
  Shape key = p.key();
  key.push_back(math_mode().allows_tf32 ? 1 : 0);
  const CudnnPlan& plan = plans.try_emplace(key, p).first->second;
  if (plan.has_algorithm()) plan.run(p);
  return plan.has_algorithm();
}

std::string convolution_library() {
  const std::size_t version = cudnnGetVersion();
  return fmt::format("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace codistill
