#include "codistill/data/loading/model_fit.hpp"

#include "codistill/core/text.hpp"
#include "codistill/data/find_layout.hpp"

namespace codistill {

void choose_layout(const TableInfo& first, const DataOptions& options, const InputNeeds& needs,
                   TrainingData& data) {
  LayoutOptions asked = options;
  if (needs.layout_for && asked.layout.empty())
    asked.take_found(needs.layout_for(asked.input_shape.empty() ? first.sample_shape() : asked.input_shape));
  const SampleLayout& layout = data.spec.layout = find_layout(first, asked);
  data.spec.schema.nd_shape = layout.shape.size() > 1 ? layout.shape : Shape();
  require_room_to_move(options.augment, layout);
  if (const auto warning = warning_about_layout(first, asked)) data.notes.push_back(*warning);
}

bool find_class_axis(const TableInfo& first, const DataOptions& options, const InputNeeds& needs,
                     TaskKind task, DataSpec& spec) {
  if (needs.output_shape) {
    const Shape output = needs.output_shape(spec), labels = spec.schema.label_shape();
    if (task != TaskKind::regress) spec.class_axis = needs.class_axis(spec);
    if (spec.class_axis == ClassAxis::none && !spec.schema.label_nd_shape.empty() &&
        !is_split_of(output, labels)) {
      throw bad_input(
          "{} has labels of the shape {}, but the model gives {}. It must give the labels' shape, or for a "
          "class at each position, that shape with the classes as a first or last axis.",
          first.labels_source, format_shape(labels), format_shape(output));
    }
  }
  if (options.augment.is_on() && (spec.has_class_per_position() || !spec.schema.label_nd_shape.empty())) {
    throw bad_input(
        "--augment would move the samples but not their labels, which have the shape {}. Drop it.",
        format_shape(spec.schema.label_shape()));
  }
  return spec.has_class_per_position();
}

}  // namespace codistill
