#include "codistill/compute/backends/cudnn.hpp"

#include "codistill/compute/convolution.hpp"
#include "codistill/core/backends/cuda.hpp"
#include "codistill/core/error.hpp"

namespace codistill {
namespace cudnn {

std::optional<DescribedDevice> described_device;

void check(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw Error(ExitCode::failed, "{} failed on {}: {}.", call, cuda::device_name(),
              cudnnGetErrorString(status));
}

cudnnHandle_t handle() {
  cudaStream_t stream = cuda::kernel_stream();
  static cudnnHandle_t made = [stream] {
    cudnnHandle_t fresh = nullptr;
    check(cudnnCreate(&fresh), "cudnnCreate");
    check(cudnnSetStream(fresh, stream), "cudnnSetStream");
    return fresh;
  }();
  return made;
}

bool is_refusal(cudnnStatus_t status) { return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED; }

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  check(cudnnBackendCreateDescriptor(type, &state_->descriptor), "cudnnBackendCreateDescriptor");
}

const Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& other) const {
  state_->named.push_back(other);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
}

bool Descriptor::try_finalize() const { return cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS; }

const Descriptor& Descriptor::finalize() const {
  check(cudnnBackendFinalize(get()), "cudnnBackendFinalize");
  return *this;
}

std::vector<Descriptor> Descriptor::read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                         std::int64_t most) const {
  // cuDNN fills descriptors that the caller has made.
  std::vector<Descriptor> all;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (std::ssize(all) < most) {
    raw.push_back(all.emplace_back(type).get());
    all.back().state_->named.push_back(*this);
  }
  std::int64_t count = 0;
  check(cudnnBackendGetAttribute(get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, &count, raw.data()),
        "cudnnBackendGetAttribute");
  all.erase(all.begin() + std::min(count, most), all.end());
  return all;
}

}  // namespace cudnn

std::string convolution_library() {
  const std::size_t version = cudnnGetVersion();
  return fmt::format("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace codistill
