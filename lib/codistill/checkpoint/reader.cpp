#include "codistill/checkpoint/reader.hpp"

#include <cmath>

#include "codistill/core/hash.hpp"
#include "codistill/core/heartbeat.hpp"
#include "codistill/core/host_access.hpp"
#include "codistill/core/text.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {
namespace {

std::uint32_t stored_checksum(const hdf5::Dataset& dataset, hdf5::Type type) {
  std::vector<std::byte> buffer;
  std::uint32_t checksum = 0;
  for (const Range piece : hdf5::pieces_of({0, element_count(dataset.shape())}, type)) {
    buffer.resize(piece.count * size_of(type));
    dataset.read(piece, type, buffer.data());
    checksum = crc32_of(buffer, checksum);
    heartbeat();
  }
  return checksum;
}

hdf5::File open_regular(const LocalCopy& file) {
  const std::string& path = file.path();
  // Opening a pipe would wait forever.
  if (path_exists(path) && !is_regular_file(path)) throw storage_error("{} is not a regular file.", path);
  return hdf5::File::open(path, ExitCode::storage, file.url());
}

/// Fills a tensor, or this rank's part of it.
void read_tensor(const hdf5::File& file, const State::Array& tensor, int team) {
  const std::string name = dataset_name(tensor, team);
  if (!file.has(name)) throw bad_input("{} has no dataset /{}, which this run needs.", file.source(), name);
  const hdf5::Dataset dataset = file.dataset(name);
  if (dataset.shape() != tensor.shape) {
    throw bad_input("{} has the shape {}, but this model needs {}. Compare the model's options and the data.",
                    dataset.source(), format_shape(dataset.shape()), format_shape(tensor.shape));
  }
  std::vector<float> buffer;
  for (const Range piece : hdf5::pieces_of({tensor.first, tensor.values.size()}, hdf5::Type::float32)) {
    buffer.resize(piece.count);
    dataset.read(piece, hdf5::Type::float32, buffer.data());
    if (!std::ranges::all_of(buffer, [](float value) { return std::isfinite(value); })) {
      throw bad_input("{} holds NaN or infinite values.", dataset.source());
    }
    write_from_host(buffer, tensor.values.subspan({piece.first - tensor.first, piece.count}), tensor.memory);
    heartbeat();
  }
}

}  // namespace

CheckpointReader::CheckpointReader(const LocalCopy& file)
    : copy_(file), file_(open_regular(file)), attributes_(file_.attributes()) {
  if (number(kVersionAttribute) > kFormatVersion) {
    throw bad_input("{} has {} {}, but this codistill reads up to {}. Use a newer codistill.", path(),
                    kVersionAttribute, number(kVersionAttribute), kFormatVersion);
  }
  for (const std::string& name : file_.dataset_names()) {
    const hdf5::Dataset dataset = file_.dataset(name);
    const auto type = dataset.stored() == hdf5::Stored::float64 ? hdf5::Type::float64 : hdf5::Type::float32;
    const Index checksum = require_attribute<Index>(dataset.attributes(), kDatasetChecksum, dataset.source());
    datasets_.push_back({name, type, dataset.shape(), static_cast<std::uint32_t>(checksum)});
  }
  if (metadata_checksum(attributes_, datasets_) != number(kMetadataChecksum)) {
    throw storage_error("the metadata of {} does not match its checksum.", path());
  }
}

Index CheckpointReader::number(const std::string& attribute) const {
  return require_attribute<Index>(attributes_, attribute, path());
}

const std::string& CheckpointReader::text(const std::string& attribute) const {
  return require_attribute<std::string>(attributes_, attribute, path());
}

void CheckpointReader::verify(int part, int parts) const {
  for (Index i = part; i < std::ssize(datasets_); i += parts) verify(datasets_[i]);
}

void CheckpointReader::verify(const DatasetInfo& dataset) const {
  const hdf5::Dataset stored = file_.dataset(dataset.name);
  if (stored_checksum(stored, dataset.type) != dataset.checksum) {
    throw storage_error("{} does not match its checksum.", stored.source());
  }
}

void CheckpointReader::restore(const State& state, int team) const {
  for (const State::Array& tensor : state.tensors) read_tensor(file_, tensor, team);
  for (const State::Counter& counter : state.counters) {
    const std::string name = dataset_name(counter, team);
    if (!counter.is_optional || file_.has(name))
      file_.dataset(name).read({0, 1}, hdf5::Type::float64, counter.value);
  }
}

}  // namespace codistill
