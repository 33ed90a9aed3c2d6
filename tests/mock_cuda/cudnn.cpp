#include <cudnn.h>

#include <algorithm>
#include <array>
#include <vector>

#include "mock.hpp"

// Each array has the two leading axes and then three spatial ones, of which an image lacks the first.
struct cudnnContext {
  bool has_stream = false;
};
struct cudnnTensorStruct {
  std::array<long, 5> shape;
  cudnnDataType_t type;
};
struct cudnnFilterStruct {
  std::array<long, 5> shape;
  cudnnDataType_t type;
};
struct cudnnConvolutionStruct {
  std::array<long, 5> padding, stride, dilation;
  long groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

template <class Descriptor>
cudnnStatus_t create_descriptor(Descriptor** descriptor) {
  static std::deque<Descriptor> all;
  *descriptor = &all.emplace_back();
  return CUDNN_STATUS_SUCCESS;
}

std::array<long, 5> spatial_axes(const int* values, int count, long absent) {
  mock::require(count == 2 || count == 3, "cuDNN convolves over two or three axes");
  return {0, 0, count == 3 ? values[0] : absent, values[count - 2], values[count - 1]};
}

cudnnStatus_t set_shape(std::array<long, 5>& shape, cudnnTensorFormat_t format, cudnnDataType_t type,
                        int axes, const int* extents) {
  mock::require(format == CUDNN_TENSOR_NHWC && (type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16),
                "cuDNN gets float32 or bfloat16 with their channels last");
  shape = spatial_axes(extents + 2, axes - 2, 1);
  std::copy_n(extents, 2, shape.begin());
  return std::ranges::min(shape) > 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

// The algorithms that the heuristics list: 0 is not deterministic, 1 needs too much memory, 2 is not
// supported, and 3 is the one to take.
constexpr int kUsableAlgorithm = 3;
constexpr std::size_t kUsableBytes = 4096;

template <class Candidate>
cudnnStatus_t list_algorithms(int* count, Candidate* candidates) {
  *count = mock::setting("MOCK_CUDA_NO_CUDNN_ALGORITHM", "").empty() ? 4 : 3;
  for (int i = 0; i < *count; ++i) {
    candidates[i].algo = static_cast<decltype(Candidate::algo)>(i);
    candidates[i].status = i == 2 ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
    candidates[i].determinism = i == 0 ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t workspace_of(int algorithm, std::size_t* bytes) {
  *bytes = algorithm == 1 ? std::size_t{1} << 40 : kUsableBytes;
  return CUDNN_STATUS_SUCCESS;
}

struct ConvolutionCall {
  const char* name;
  cudnnHandle_t handle;
  cudnnTensorStruct x;
  cudnnFilterStruct w;
  cudnnTensorStruct y;
  cudnnConvolutionStruct window;
  int algorithm;
  void* workspace;
  std::size_t bytes;
  float alpha, beta;
  std::array<const void*, 3> tensors;  ///< x, w and y.
  int result;                          ///< Which of them is written.
};

/// product(the indices in x, w and y) for each multiplication of the convolution.
template <class Product>
void for_each_product(const ConvolutionCall& c, const Product& product) {
  const auto &x = c.x.shape, &w = c.w.shape, &y = c.y.shape;
  const long taps = w[2] * w[3] * w[4];
  // visit(output, tap, input), each counted on from those of the axes before.
  const auto along = [&](int axis, long outputs, long taps_before, long inputs, const auto& visit) {
    for (long output = 0; output < y[axis]; ++output) {
      for (long tap = 0; tap < w[axis]; ++tap) {
        const long at =
            output * c.window.stride[axis] + tap * c.window.dilation[axis] - c.window.padding[axis];
        if (at >= 0 && at < x[axis])
          visit(outputs * y[axis] + output, taps_before * w[axis] + tap, inputs * x[axis] + at);
      }
    }
  };
  const long of_group = w[0] / c.window.groups;
  const auto over_channels = [&](long output, long tap, long input) {
    for (long group = 0, k = 0; k < w[0]; ++group) {
      for (const long end = k + of_group; k < end; ++k) {
        for (long i = 0; i < w[1]; ++i)
          product({input * x[1] + group * w[1] + i, (k * taps + tap) * w[1] + i, output * y[1] + k});
      }
    }
  };
  const auto over_width = [&](long output, long tap, long input) {
    along(4, output, tap, input, over_channels);
  };
  const auto over_height = [&](long output, long tap, long input) {
    along(3, output, tap, input, over_width);
  };
  for (long sample = 0; sample < y[0]; ++sample) along(2, sample, 0, sample, over_height);
}

bool shapes_fit(const ConvolutionCall& c) {
  const auto &x = c.x.shape, &w = c.w.shape, &y = c.y.shape;
  bool fit = c.x.type == c.w.type && c.x.type == c.y.type && x[0] == y[0] && x[1] == w[1] * c.window.groups &&
             y[1] == w[0];
  for (int axis = 2; axis < 5; ++axis) {
    const long span = (w[axis] - 1) * c.window.dilation[axis] + 1;
    fit = fit && y[axis] == 1 + (x[axis] + 2 * c.window.padding[axis] - span) / c.window.stride[axis];
  }
  return fit;
}

cudnnStatus_t launch_convolution(const ConvolutionCall& c) {
  const std::lock_guard lock(mock::mutex());
  mock::current_card();
  mock::require(c.handle->has_stream, "cuDNN runs on the kernels' stream");
  mock::require(c.algorithm == kUsableAlgorithm && c.bytes >= kUsableBytes,
                "cuDNN gets a deterministic algorithm that fits");
  for (const void* memory : {c.tensors[0], c.tensors[1], c.tensors[2], static_cast<const void*>(c.workspace)})
    mock::require(mock::is_device_memory(memory), "cuDNN gets device memory");
  if (mock::is_told_to_fail(c.name)) return CUDNN_STATUS_EXECUTION_FAILED;
  if (!shapes_fit(c)) return CUDNN_STATUS_BAD_PARAM;
  mock::trace("kernel convolution" +
              mock::alignment_of({c.tensors[0], c.tensors[1], c.tensors[2], c.workspace}));
  mock::enqueue(nullptr, [c] {
    mock::unprotect_device_memory();
    std::fill_n(static_cast<unsigned char*>(c.workspace), c.bytes, 0xFF);
    const auto size_of = [&](int i) {
      const auto shape = std::array{c.x.shape, c.w.shape, c.y.shape}.at(i);
      return shape[0] * shape[1] * shape[2] * shape[3] * shape[4];
    };
    std::vector<double> sums(size_of(c.result));
    const bool is_narrow = c.x.type == CUDNN_DATA_BFLOAT16;
    const unsigned kept_bits = c.window.math == CUDNN_FMA_MATH ? ~0U : ~0U << 13;  // Or those of TF32.
    const auto factors = [&](int i) {
      std::vector<float> values(size_of(i));
      for (long at = 0; float& value : values)
        value = __builtin_bit_cast(
            float, __builtin_bit_cast(unsigned, mock::load(c.tensors[i], at++, is_narrow)) & kept_bits);
      return values;
    };
    const int left = (c.result + 1) % 3, right = (c.result + 2) % 3;
    const std::vector<float> a = factors(left), b = factors(right);
    for_each_product(
        c, [&](const std::array<long, 3>& at) { sums[at[c.result]] += a[at[left]] * b[at[right]]; });
    void* result = const_cast<void*>(c.tensors[c.result]);
    for (long i = 0; i < std::ssize(sums); ++i) {
      const float before = c.beta == 0 ? 0 : c.beta * mock::load(result, i, is_narrow);
      mock::store(result, i, is_narrow, c.alpha * static_cast<float>(sums[i]) + before);
    }
    return true;
  });
  return CUDNN_STATUS_SUCCESS;
}

float scalar_at(const void* address) { return *static_cast<const float*>(address); }

}  // namespace

size_t cudnnGetVersion() { return 990807; }
const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  mock::current_card();
  return create_descriptor(handle);
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->has_stream = stream == nullptr;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* made) { return create_descriptor(made); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* made) { return create_descriptor(made); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* made) {
  return create_descriptor(made);
}

cudnnStatus_t cudnnSetTensorNdDescriptorEx(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                           cudnnDataType_t type, int axes, const int extents[]) {
  tensor->type = type;
  return set_shape(tensor->shape, format, type, axes, extents);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int axes, const int extents[]) {
  filter->type = type;
  return set_shape(filter->shape, format, type, axes, extents);
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t window, int axes,
                                              const int padding[], const int stride[], const int dilation[],
                                              cudnnConvolutionMode_t mode, cudnnDataType_t type) {
  mock::require(mode == CUDNN_CROSS_CORRELATION && type == CUDNN_DATA_FLOAT,
                "a convolution is PyTorch's, in float32");
  *window = {spatial_axes(padding, axes, 0), spatial_axes(stride, axes, 1), spatial_axes(dilation, axes, 1)};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t window, int groups) {
  window->groups = groups;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t window, cudnnMathType_t math) {
  window->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                     cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
                                                     cudnnTensorDescriptor_t, int, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* candidates) {
  return list_algorithms(count, candidates);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, cudnnFilterDescriptor_t,
                                                          cudnnTensorDescriptor_t,
                                                          cudnnConvolutionDescriptor_t,
                                                          cudnnTensorDescriptor_t, int, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* candidates) {
  return list_algorithms(count, candidates);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                            cudnnTensorDescriptor_t,
                                                            cudnnConvolutionDescriptor_t,
                                                            cudnnFilterDescriptor_t, int, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* candidates) {
  return list_algorithms(count, candidates);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                      cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
                                                      cudnnTensorDescriptor_t,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return workspace_of(algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnTensorDescriptor_t, cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return workspace_of(algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnFilterDescriptor_t, cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return workspace_of(algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x_shape, const void* x,
                                      cudnnFilterDescriptor_t w_shape, const void* w,
                                      cudnnConvolutionDescriptor_t window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t bytes,
                                      const void* beta, cudnnTensorDescriptor_t y_shape, void* y) {
  return launch_convolution({"cudnnConvolutionForward",
                             handle,
                             *x_shape,
                             *w_shape,
                             *y_shape,
                             *window,
                             algorithm,
                             workspace,
                             bytes,
                             scalar_at(alpha),
                             scalar_at(beta),
                             {x, w, y},
                             2});
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w_shape, const void* w,
                                           cudnnTensorDescriptor_t y_shape, const void* y,
                                           cudnnConvolutionDescriptor_t window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, cudnnTensorDescriptor_t x_shape,
                                           void* x) {
  return launch_convolution({"cudnnConvolutionBackwardData",
                             handle,
                             *x_shape,
                             *w_shape,
                             *y_shape,
                             *window,
                             algorithm,
                             workspace,
                             bytes,
                             scalar_at(alpha),
                             scalar_at(beta),
                             {x, w, y},
                             0});
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x_shape, const void* x,
                                             cudnnTensorDescriptor_t y_shape, const void* y,
                                             cudnnConvolutionDescriptor_t window,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace,
                                             size_t bytes, const void* beta, cudnnFilterDescriptor_t w_shape,
                                             void* w) {
  return launch_convolution({"cudnnConvolutionBackwardFilter",
                             handle,
                             *x_shape,
                             *w_shape,
                             *y_shape,
                             *window,
                             algorithm,
                             workspace,
                             bytes,
                             scalar_at(alpha),
                             scalar_at(beta),
                             {x, w, y},
                             1});
}
