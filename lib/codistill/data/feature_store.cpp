#include "codistill/data/feature_store.hpp"

#include <array>

#include "codistill/compute/batch.hpp"
#include "codistill/core/pinned_buffer.hpp"
#include "codistill/data/sampler.hpp"

namespace codistill {
namespace {

template <class T>
class FeaturesOnDevice final : public FeatureStore {
 public:
  FeaturesOnDevice(std::vector<T> values, Index width)
      : values_(DeviceBuffer<T>::adopt("features", std::move(values))), width_(width) {}

  void gather(Rows rows, ConstFloats offset, ConstFloats scale, Floats out) override {
    gather_rows(values_, rows, width_, offset, scale, out);
  }

 private:
  DeviceBuffer<T> values_;
  Index width_;
};

/// For a data set that is too large for the GPU. The host runs ahead of the kernels, so it collects and sends
/// a batch while they still work on the ones before.
template <class T>
class FeaturesOnHost final : public FeatureStore {
 public:
  FeaturesOnHost(std::vector<T> values, Index width) : values_(std::move(values)), width_(width) {}

  void gather(Rows rows, ConstFloats offset, ConstFloats scale, Floats out) override {
    if (rows.size() > in_order_.size()) make_room(rows.size());
    Slot& slot = slots_.at(turn_++ % slots_.size());
    slot.consumed.wait();
    for (Index r = 0; r < rows.size(); ++r) {
      std::copy_n(values_.data() + rows.on_host[r] * width_, width_, slot.on_host.data() + r * width_);
    }
    slot.on_host.upload(slot.on_device.first(rows.size() * width_));
    gather_rows(slot.on_device, in_order_.first(rows.size()), width_, offset, scale, out);
    slot.consumed.set();
  }

 private:
  struct Slot {
    PinnedBuffer<T> on_host;
    DeviceBuffer<T> on_device;
    Marker consumed;
  };

  void make_room(Index rows) {
    for (Slot& slot : slots_) {
      slot.consumed.wait();
      slot.on_host = PinnedBuffer<T>(rows * width_);
      slot.on_device = {"a batch on its way", rows * width_};
      slot.consumed.set();  // Behind the kernel that zeroes it.
    }
    in_order_ = DeviceBuffer<Index>::adopt("rows in order", all_rows(rows));
  }

  std::vector<T> values_;
  Index width_;
  std::array<Slot, 3> slots_;
  std::size_t turn_ = 0;
  DeviceBuffer<Index> in_order_;
};

}  // namespace

std::unique_ptr<FeatureStore> make_feature_store(Table& table, Residence residence) {
  const auto make = [&]<class T>(std::vector<T>& values) -> std::unique_ptr<FeatureStore> {
    if (residence == Residence::host) {
      return std::make_unique<FeaturesOnHost<T>>(std::move(values), table.width);
    }
    return std::make_unique<FeaturesOnDevice<T>>(std::move(values), table.width);
  };
  return std::visit(make, table.features);
}

}  // namespace codistill
