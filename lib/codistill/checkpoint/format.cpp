#include "codistill/checkpoint/format.hpp"

#include <algorithm>

#include "codistill/core/hash.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

std::string weights_folder(int team) { return fmt::format("teams/{}/model/", team); }

std::string dataset_name(const State::Array& tensor, int team) {
  return tensor.scope == State::Scope::run ? tensor.name : fmt::format("teams/{}/{}", team, tensor.name);
}

std::string dataset_name(const State::Counter& counter, int team) {
  return fmt::format("teams/{}/counters/{}", team, counter.name);
}

std::uint32_t metadata_checksum(const hdf5::Attributes& attributes, std::vector<DatasetInfo> datasets) {
  std::string text;
  for (const auto& [name, value] : attributes) {
    if (name == kMetadataChecksum) continue;
    const auto* number = std::get_if<Index>(&value);
    text += fmt::format("{}={}\n", name,
                        number != nullptr ? std::to_string(*number) : std::get<std::string>(value));
  }
  std::ranges::sort(datasets, [](const auto& a, const auto& b) { return a.name < b.name; });
  for (const DatasetInfo& dataset : datasets) {
    text += fmt::format("{} float{} {} {}\n", dataset.name, 8 * size_of(dataset.type),
                        format_shape(dataset.shape), dataset.checksum);
  }
  return crc32_of(bytes_of(text));
}

}  // namespace codistill
