#include "codistill/tasks/task.hpp"

#include "codistill/tasks/own_loss.hpp"

namespace codistill {

Task::Task(const DataSpec& spec)
    : data(spec), own_loss_(spec.own_loss ? std::make_shared<Model>(build_own_loss(spec)) : nullptr) {}

std::unique_ptr<OwnLossNetwork> Task::make_own_loss(bool trains, Index max_rows) const {
  if (!own_loss_) return nullptr;
  return std::make_unique<OwnLossNetwork>(*own_loss_, data.ignored_value(),
                                          trains ? Mode::training : Mode::inference, max_rows);
}

std::unique_ptr<Task> make_task(const DataSpec& spec) {
  if (spec.task == TaskKind::language_model) return make_language_model(spec);
  if (spec.task == TaskKind::multi_label) return make_multi_label(spec);
  return spec.task == TaskKind::classify ? make_classification(spec) : make_regression(spec);
}

}  // namespace codistill
