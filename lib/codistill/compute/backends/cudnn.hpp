#pragma once

#include <cudnn.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

// What the convolutions and the attention on cuDNN share.
namespace codistill::cudnn {

void check(cudnnStatus_t status, const char* call);

/// Kept for life, on Kokkos's stream.
cudnnHandle_t handle();

struct DescribedDevice {
  std::string json;        ///< As cuDNN serialises a device's properties.
  int compute_capability;  ///< 90 for 9.0.
};

/// If this is set, graphs are planned for that GPU, and cannot be run. That shows on any machine whether
/// cuDNN 9.11 or later has kernels for them.
extern std::optional<DescribedDevice> described_device;

/// A descriptor of cuDNN's graph API. Copies share it, and it keeps alive those that it names.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return state_->descriptor; }

  template <class T>
  const Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        const std::vector<T>& values) const {
    check(cudnnBackendSetAttribute(get(), name, type, std::ssize(values), values.data()),
          "cudnnBackendSetAttribute");
    return *this;
  }
  template <class T>
  const Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) const {
    return set(name, type, std::vector{value});
  }
  const Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& other) const;

  /// Returns false if cuDNN does not support what it describes.
  bool try_finalize() const;
  const Descriptor& finalize() const;

  /// At most `most` values of a finalized descriptor.
  template <class T>
  std::vector<T> read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                      std::int64_t most) const {
    std::vector<T> values(most);
    std::int64_t count = 0;
    check(cudnnBackendGetAttribute(get(), name, type, most, &count, values.data()),
          "cudnnBackendGetAttribute");
    values.resize(std::min(count, most));
    return values;
  }
  std::vector<Descriptor> read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                               std::int64_t most) const;

 private:
  struct State {
    ~State() { cudnnBackendDestroyDescriptor(descriptor); }

    cudnnBackendDescriptor_t descriptor = nullptr;
    std::vector<Descriptor> named;
  };

  std::shared_ptr<State> state_;
};

/// Whether a status says only that cuDNN cannot do this, and not that something has failed.
bool is_refusal(cudnnStatus_t status);

}  // namespace codistill::cudnn
