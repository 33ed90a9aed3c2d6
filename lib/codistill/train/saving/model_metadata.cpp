#include "codistill/train/saving/model_metadata.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codistill/core/json.hpp"
#include "codistill/train/options/option_table.hpp"

namespace codistill {

safetensors::Metadata meaning_of_weights(const TrainOptions& options, const hdf5::Attributes& attributes,
                                         const std::vector<float>& offset, const std::vector<float>& scale) {
  safetensors::Metadata metadata{{"normalization_offset", fmt::format("[{}]", fmt::join(offset, ", "))},
                                 {"normalization_scale", fmt::format("[{}]", fmt::join(scale, ", "))}};
  for (const OptionSpec& option : all_options()) {
    if (option.name == "activation") metadata[option.name] = option.codec.show(options).at(0);
  }
  metadata["classes"] = std::get<std::string>(attributes.at("classes"));
  if (attributes.contains("data_schema")) {
    const Json schema = Json::parse(std::get<std::string>(attributes.at("data_schema")));
    if (schema.contains("columns")) metadata["columns"] = json_text(schema["columns"]);
  }
  return metadata;
}

}  // namespace codistill
