#include "codistill/data/loading/resumed.hpp"

namespace codistill {

Resumed resumed_from(const hdf5::Attributes& earlier) {
  const auto number = [&](const char* name) {
    return earlier.contains(name) && earlier.at(name).index() == 0 ? std::get<Index>(earlier.at(name)) : 0;
  };
  if (!earlier.contains("classes")) return {};
  const DataSpec spec = DataSpec::from_attributes(earlier);
  return {spec.task,
          BlockOrder{number(kBlockRows), number(kWindowRows)},
          earlier.contains(kValidationFingerprint),
          spec.has_uncomposed_names(),
          std::ranges::count(spec.classes.names, std::to_string(kUsualIgnoreIndex)) > 0,
          spec.moves_labels || !spec.schema.label_nd_shape.empty() || spec.has_class_per_position()};
}

}  // namespace codistill
