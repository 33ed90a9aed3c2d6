#include <cudnn.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "convolution.hpp"
#include "mock.hpp"

struct cudnnContext {
  bool has_stream = false;
};

namespace {

/// The engines, in the order of the heuristics. Only the last two may run.
enum class Engine {
  not_deterministic,
  needs_much_memory,
  fails_to_build,
  refuses_to_run,
  tensor_cores,
  plain
};
constexpr long kEngineBytes = 4096;

/// Any descriptor of the graph API.
struct BackendDescriptor {
  const std::vector<long>& numbers(cudnnBackendAttributeName_t name) const { return attributes.at(name); }
  const BackendDescriptor& child(cudnnBackendAttributeName_t name) const {
    return *__builtin_bit_cast(const BackendDescriptor*, numbers(name).at(0));
  }

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<long>> attributes = {};  ///< The bits of each value.
  bool is_final = false;
  Engine engine = Engine::plain;
  const BackendDescriptor* graph = nullptr;
};

BackendDescriptor& behind(cudnnBackendDescriptor_t handle) {
  return *static_cast<BackendDescriptor*>(handle);
}

mock::Convolution::Axes spatial_axes(const std::vector<long>& values, std::size_t skipped, long absent) {
  const std::size_t count = values.size() - skipped;
  mock::require(count == 2 || count == 3, "cuDNN convolves over two or three axes");
  return {values[0], values[1], count == 3 ? values[skipped] : absent, values.rbegin()[1], values.back()};
}

mock::Convolution::Axes shape_of(const BackendDescriptor& tensor) {
  const auto &shape = tensor.numbers(CUDNN_ATTR_TENSOR_DIMENSIONS),
             &strides = tensor.numbers(CUDNN_ATTR_TENSOR_STRIDES);
  bool is_dense = strides[1] == 1;
  long stride = shape[1];
  for (std::size_t axis = shape.size() - 1; axis >= 2; stride *= shape[axis--])
    is_dense = is_dense && strides[axis] == stride;
  mock::require(is_dense && strides[0] == stride, "cuDNN gets dense tensors with their channels last");
  return spatial_axes(shape, 2, 1);
}

mock::Convolution convolution_of(const BackendDescriptor& operation, const BackendDescriptor& arguments) {
  const int result = operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR         ? 2
                     : operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? 0
                                                                                                      : 1;
  // By the result: x, the weight, y and the window.
  constexpr cudnnBackendAttributeName_t kNames[3][4] = {
      {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
       CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
       CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC}};
  const BackendDescriptor& window = operation.child(kNames[result][3]);
  mock::require(window.numbers(CUDNN_ATTR_CONVOLUTION_CONV_MODE)[0] == CUDNN_CROSS_CORRELATION &&
                    window.numbers(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)[0] == CUDNN_DATA_FLOAT,
                "a convolution is PyTorch's, in float32");
  mock::Convolution c{.result = result,
                      .padding = spatial_axes(window.numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), 0, 0),
                      .stride = spatial_axes(window.numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), 0, 1),
                      .dilation = spatial_axes(window.numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS), 0, 1)};
  const auto& ids = arguments.numbers(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  for (int i = 0; i < 3; ++i) {
    const BackendDescriptor& tensor = operation.child(kNames[result][i]);
    const auto index = std::ranges::find(ids, tensor.numbers(CUDNN_ATTR_TENSOR_UNIQUE_ID)[0]) - ids.begin();
    const long address = arguments.numbers(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(index);
    c.shapes.at(i) = shape_of(tensor);
    c.tensors.at(i) = __builtin_bit_cast(void*, address);
    c.is_bfloat16 = tensor.numbers(CUDNN_ATTR_TENSOR_DATA_TYPE)[0] == CUDNN_DATA_BFLOAT16;
    mock::require(mock::is_device_memory(c.tensors.at(i)) &&
                      address % tensor.numbers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)[0] == 0,
                  "cuDNN gets device memory, aligned as it was told");
  }
  return c;
}

}  // namespace

size_t cudnnGetVersion() { return 990807; }
const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  mock::current_card();
  static cudnnContext context;
  *handle = &context;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->has_stream = stream == nullptr;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* made) {
  *made = new BackendDescriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete &behind(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  if (behind(handle).is_final) return CUDNN_STATUS_BAD_PARAM;
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const std::size_t bytes = is_wide ? 8 : 4;
  std::vector<long>& numbers = behind(handle).attributes[name] = std::vector<long>(count);
  for (long i = 0; i < count; ++i)
    std::memcpy(&numbers[i], static_cast<const char*>(values) + i * bytes, bytes);
  const bool names_unfinished = type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !behind(handle).child(name).is_final;
  return names_unfinished ? CUDNN_STATUS_BAD_PARAM : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  BackendDescriptor& descriptor = behind(handle);
  if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    descriptor.engine = descriptor.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
    descriptor.graph = descriptor.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).graph;
  }
  descriptor.is_final = descriptor.engine != Engine::fails_to_build;
  return descriptor.is_final ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t /*type*/, int64_t /*most*/, int64_t* count,
                                       void* values) {
  const BackendDescriptor& descriptor = behind(handle);
  if (!descriptor.is_final) return CUDNN_STATUS_NOT_INITIALIZED;
  const auto describe = [&](long i, Engine engine, const BackendDescriptor* graph) {
    BackendDescriptor& result = behind(static_cast<cudnnBackendDescriptor_t*>(values)[i]);
    result = {.type = result.type, .is_final = true, .engine = engine, .graph = graph};
  };
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    *count = mock::setting("MOCK_CUDA_NO_CUDNN_ALGORITHM", "").empty() ? 6 : 3;
    for (long i = 0; i < *count; ++i)
      describe(i, static_cast<Engine>(i), &descriptor.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    describe(0, descriptor.engine, descriptor.graph);
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    *count =
        descriptor.engine == Engine::not_deterministic || descriptor.engine == Engine::tensor_cores ? 1 : 0;
    *static_cast<cudnnBackendNumericalNote_t*>(values) = descriptor.engine == Engine::tensor_cores
                                                             ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE
                                                             : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<long*>(values) = descriptor.engine == Engine::needs_much_memory ? 1L << 40 : kEngineBytes;
  } else {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t arguments) {
  const std::lock_guard lock(mock::mutex());
  mock::current_card();
  const Engine engine = behind(plan).engine;
  mock::require(handle->has_stream, "cuDNN runs on the kernels' stream");
  mock::require(engine >= Engine::refuses_to_run, "cuDNN gets a deterministic engine that fits");
  if (engine == Engine::refuses_to_run || !mock::setting("MOCK_CUDA_CUDNN_REFUSES", "").empty())
    return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  if (mock::is_told_to_fail("cudnnBackendExecute")) return CUDNN_STATUS_EXECUTION_FAILED;
  mock::Convolution c =
      convolution_of(behind(plan).graph->child(CUDNN_ATTR_OPERATIONGRAPH_OPS), behind(arguments));
  if (!c.has_fitting_shapes()) return CUDNN_STATUS_BAD_PARAM;
  c.is_tf32 = engine == Engine::tensor_cores;
  c.factor = mock::setting("MOCK_CUDA_WRONG", "") == "convolution" ? 1.1F : 1;
  auto* workspace =
      __builtin_bit_cast(char*, behind(arguments).numbers(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)[0]);
  mock::require(mock::is_device_memory(workspace + kEngineBytes - 1), "cuDNN gets a workspace on the device");
  mock::trace("kernel convolution" +
              mock::alignment_of({c.tensors[0], c.tensors[1], c.tensors[2], workspace}));
  mock::enqueue(nullptr, [c, workspace] {
    mock::unprotect_device_memory();
    std::memset(workspace, 0xFF, kEngineBytes);
    c.compute();
    return true;
  });
  return CUDNN_STATUS_SUCCESS;
}
