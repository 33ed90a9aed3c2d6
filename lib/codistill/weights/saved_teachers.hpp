#pragma once

#include "codistill/data/loading/training_data.hpp"
#include "codistill/teams/teachers.hpp"
#include "codistill/weights/saved_model.hpp"

namespace codistill {

/// The models that --teacher names, open and matched with the run's data.
class SavedTeachers {
 public:
  /// Collective. A teacher that does not fit the data is a SharedError that says why.
  SavedTeachers(const Group& group, const TrainOptions& options, const TrainingData& data);

  const TeacherSetup& setup() const { return setup_; }
  const std::vector<SavedModel>& saved() const { return saved_; }
  const Warnings& warnings() const { return warnings_; }

  /// Collective. Fills in the weights, and returns a hash of each teacher, with spaces between them.
  std::string load(const Group& group, const Teachers& teachers) const;

 private:
  void add_to_setup(SavedModel& teacher, const TrainOptions& options, const TrainingData& data);

  std::vector<SavedModel> saved_;
  TeacherSetup setup_;
  Warnings warnings_;
};

}  // namespace codistill
