#include "codistill/teams/teachers.hpp"

namespace codistill {

void ColumnMap::add(Index from, double factor, double term) {
  source.push_back(from);
  scale.push_back(static_cast<float>(factor));
  shift.push_back(static_cast<float>(term));
}

bool ColumnMap::changes(Index width) const {
  for (Index c = 0; c < std::ssize(source); ++c) {
    if (source[c] != c || scale[c] != 1 || shift[c] != 0) return true;
  }
  return !source.empty() && std::ssize(source) != width;
}

double TeacherSetup::bytes(Index max_rows) const {
  if (models.empty()) return 0;
  Index weights = 0, row = 0;
  for (const Model& model : models) {
    weights += model.layout().size();
    row += model.graph().output_size();
  }
  for (const Teacher& teacher : teachers)
    row += std::ssize(teacher.inputs.source) + std::ssize(teacher.outputs.source);
  return Network::bytes(models, Mode::inference, max_rows) +
         sizeof(float) *
             (static_cast<double>(weights) + static_cast<double>(row) * static_cast<double>(max_rows));
}

Teachers::Mapping::Mapping(const ColumnMap& map, Index row_width, Index max_rows) : width(row_width) {
  if (!map.changes(width)) return;
  source = DeviceBuffer<Index>::adopt("a teacher's columns", map.source);
  scale = DeviceBuffer<float>::adopt("a teacher's scales", map.scale);
  shift = DeviceBuffer<float>::adopt("a teacher's shifts", map.shift);
  rows = {"a teacher's rows", max_rows * source.size()};
}

Teachers::Teachers(const TeacherSetup& setup, Index input_size, Index max_rows)
    : setup_(setup),
      output_size_(setup.models.front().graph().output_size()),
      networks_(Network::sharing_memory(setup.models, max_rows)),
      outputs_("teachers' outputs", std::ssize(setup.models) * aligned_size(max_rows * output_size_)) {
  for (const Model& model : setup.models) weights_.emplace_back("a teacher's weights", model.layout().size());
  std::vector<float> sizes;
  for (const TeacherSetup::Teacher& teacher : setup.teachers) {
    inputs_.emplace_back(teacher.inputs, input_size, max_rows);
    classes_.emplace_back(teacher.outputs, output_size_, max_rows);
    sizes.resize(teacher.models.end(), static_cast<float>(teacher.models.count));
  }
  ensemble_sizes_ = DeviceBuffer<float>::adopt("sizes of ensembles", std::move(sizes));
}

void Teachers::add_outputs(const Batch& batch, TeacherOutputs& all) {
  const Index size = batch.rows * output_size_;
  all.stride = aligned_size(size);
  all.frozen = {static_cast<int>(networks_.size()), static_cast<int>(inputs_.size()), outputs_.data(),
                ensemble_sizes_.data()};
  for (std::size_t teacher = 0; teacher < inputs_.size(); ++teacher) {
    const Mapping &inputs = inputs_[teacher], &classes = classes_[teacher];
    Batch own = batch;
    if (!inputs.rows.empty()) {
      inputs.apply(batch.inputs, inputs.rows);
      own.inputs = inputs.rows.first(batch.rows * inputs.source.size());
    }
    const Range models = setup_.teachers[teacher].models;
    for (Index model = models.first; model < models.end(); ++model) {
      const Floats outputs = outputs_.subspan({model * all.stride, size});
      networks_[model].forward(weights_[model], own,
                               classes.rows.empty() ? outputs : classes.rows.first(size));
      if (!classes.rows.empty()) classes.apply(classes.rows.first(size), outputs);
    }
  }
}

}  // namespace codistill
