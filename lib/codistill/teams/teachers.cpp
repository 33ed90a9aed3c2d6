#include "codistill/teams/teachers.hpp"
#include "codistill/core/profile.hpp"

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

Teachers::Mapping::Mapping(const ColumnMap& map, Index row_width, Index max_rows) : width(row_width) {
  if (!map.changes(width)) return;
  source = DeviceBuffer<Index>::adopt("a teacher's columns", map.source);
  scale = DeviceBuffer<float>::adopt("a teacher's scales", map.scale);
  shift = DeviceBuffer<float>::adopt("a teacher's shifts", map.shift);
  rows = {"a teacher's rows", max_rows * source.size()};
}

Teachers::Teachers(const TeacherSetup& setup, Index input_size, BatchLimit limit)
    : setup_(setup), max_rows_(limit.rows), networks_(Network::sharing_memory(setup.models, limit)) {
  const Graph& first = setup.models.front().graph();
  const Index chunk =
      setup.vocabulary == 0
          ? first.chunk_size(max_rows_)
          : std::min(Graph::head_rows(setup.vocabulary), first.output_rows(max_rows_)) * setup.vocabulary;
  outputs_ = {"teachers' outputs", std::ssize(setup.models) * aligned_size(chunk)};
  Index of_other_width = 0;
  for (const Model& model : setup.models) {
    weights_.emplace_back(model);
    if (setup.vocabulary > 0 && model.graph().output_width() != setup.vocabulary)
      of_other_width = std::max(of_other_width, model.graph().chunk_size(max_rows_));
  }
  own_logits_ = {"a teacher's logits", of_other_width};
  std::vector<float> sizes;
  for (const TeacherSetup::Teacher& teacher : setup.teachers) {
    inputs_.emplace_back(teacher.inputs, input_size, max_rows_);
    classes_.emplace_back(teacher.outputs, first.output_size(), max_rows_);
    sizes.resize(teacher.models.end(), static_cast<float>(teacher.models.count));
  }
  ensemble_sizes_ = DeviceBuffer<float>::adopt("sizes of ensembles", std::move(sizes));
}

void Teachers::start_batch(const Batch& batch) {
  const ProfileRegion region("teachers", ProfileRegion::whole);
  for (std::size_t teacher = 0; teacher < inputs_.size(); ++teacher) {
    Batch own = batch;
    if (const Mapping& inputs = inputs_[teacher]; !inputs.rows.empty()) {
      inputs.apply(batch.inputs.front().floats(), inputs.rows);
      own.inputs = {inputs.rows.first(batch.rows * inputs.source.size())};
    }
    const Range models = setup_.teachers[teacher].models;
    for (Index model = models.first; model < models.end(); ++model)
      networks_[model].start(weights_[model], own);
  }
}

void Teachers::write_shared_columns(Index model, Range rows, Floats outputs) {
  const Graph& graph = setup_.models[model].graph();
  for (const Range some : rows.blocks(graph.chunk_rows(max_rows_))) {
    networks_[model].write_outputs(some, own_logits_);
    copy_rows(some.count, std::min(graph.output_width(), setup_.vocabulary),
              {own_logits_.data(), graph.output_width()},
              {outputs.data() + (some.first - rows.first) * setup_.vocabulary, setup_.vocabulary});
  }
}

void Teachers::add_outputs(Range rows, Index size, TeacherOutputs& all) {
  const ProfileRegion region("teachers", ProfileRegion::whole);
  all.stride = aligned_size(size);
  all.frozen = {static_cast<int>(networks_.size()), static_cast<int>(inputs_.size()), outputs_.data(),
                ensemble_sizes_.data()};
  for (std::size_t teacher = 0; teacher < inputs_.size(); ++teacher) {
    const Mapping& classes = classes_[teacher];
    const Range models = setup_.teachers[teacher].models;
    for (Index model = models.first; model < models.end(); ++model) {
      const Floats outputs = outputs_.subspan({model * all.stride, size});
      if (const Index width = setup_.models[model].graph().output_width();
          setup_.vocabulary > 0 && width != setup_.vocabulary) {
        write_shared_columns(model, rows, outputs);
        all.columns = std::min(all.columns > 0 ? all.columns : setup_.vocabulary, width);
        continue;
      }
      networks_[model].write_outputs(rows, classes.rows.empty() ? outputs : classes.rows.first(size));
      if (!classes.rows.empty()) classes.apply(classes.rows.first(size), outputs);
    }
  }
}

}  // namespace codistill
