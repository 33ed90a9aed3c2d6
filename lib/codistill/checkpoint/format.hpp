#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codistill/checkpoint/state.hpp"
#include "codistill/storage/hdf5_dataset.hpp"

// What the writer and the reader of a checkpoint must agree on. docs/checkpoint-format.md specifies it.
namespace codistill {

constexpr Index kFormatVersion = 1;
constexpr const char* kVersionAttribute = "format_version";
constexpr const char* kDatasetChecksum = "crc32";
/// The attribute with the config and the tokenizer's files of a model that came with them.
constexpr const char* kModelFiles = "model_files";
/// A language model's run has it if text is read as those files say. Earlier releases took its bytes.
constexpr const char* kTokenizesAttribute = "tokenizes";
/// With LoRA: for each team, where its base lay and that one's hash.
constexpr const char* kBasesAttribute = "bases";
constexpr const char* kMetadataChecksum = "metadata_crc32";

struct DatasetInfo {
  std::string name;
  hdf5::Type type;
  Shape shape;
  std::uint32_t checksum = 0;

  Index bytes() const { return element_count(shape) * size_of(type); }
};

template <class T>
const T& require_attribute(const hdf5::Attributes& attributes, const std::string& name,
                           const std::string& source) {
  const auto found = attributes.find(name);
  if (found == attributes.end() || !std::holds_alternative<T>(found->second)) {
    throw storage_error("{} lacks the attribute \"{}\" of a checkpoint.", source, name);
  }
  return std::get<T>(found->second);
}

/// "teams/0/model/".
std::string weights_folder(int team);
std::string dataset_name(const State::Array& tensor, int team);
std::string dataset_name(const State::Counter& counter, int team);

/// Covers the root's other attributes, and every dataset's name, type, shape and checksum.
std::uint32_t metadata_checksum(const hdf5::Attributes& attributes, std::vector<DatasetInfo> datasets);

}  // namespace codistill
