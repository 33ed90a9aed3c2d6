#include "codistill/data/encoding.hpp"

namespace codistill {

Encoding Encoding::of_checkpoint(const hdf5::Attributes& attributes, const Normalization& stored,
                                 Normalize mode, Index outputs) {
  Encoding encoding{.normalize = mode};
  encoding.read_attributes(attributes);
  encoding.schema.width = stored.scale.size();
  encoding.schema.holds_bytes = mode == Normalize::automatic && stored.changes_values;
  if (encoding.classes.empty()) encoding.schema.label_width = outputs;
  return encoding;
}

TableSource Encoding::source_for(const std::string& path, bool with_labels) const {
  return {.path = path, .part = Part::test, .with_labels = with_labels, .task = task(), .expected = schema};
}

}  // namespace codistill
