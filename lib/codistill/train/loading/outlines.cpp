#include "codistill/train/loading/outlines.hpp"

#include "codistill/comm/sharing.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

void Outlines::share(const Group& world, const RankOutline& own) { all_ = from_all(world, own); }

void Outlines::require_alike_shapes() const {
  for (int team = 0; team < options_.team_count(); ++team) {
    const RankOutline& outline = of_team(team);
    if (outline.training_rows == 0) {
      throw bad_input("--split-data leaves team {} none of the {} of {}.", team,
                      counted(outline.training.rows, "row"), path_of(team));
    }
    if (outline.task != all_[0].task) {
      throw bad_input("the labels of {} and {} ask for different tasks. Pass --task.", path_of(0),
                      path_of(team));
    }
    require_alike(outline.training, path_of(team));
    if (outline.test.rows > 0) require_alike(outline.test, "the test set in " + test_path_of(team));
  }
}

void Outlines::require_same_contents() const {
  for (int team = 0; team < options_.team_count(); ++team) {
    if (options_.test_data.empty() && options_.has_data_for_each_team() &&
        of_team(team).test.fingerprint != all_[0].test.fingerprint) {
      throw bad_input(
          "{} and {} do not bring the same test set, but teams are compared on one. Pass --test-data.",
          path_of(0), path_of(team));
    }
  }
  for (int rank = 1; rank < context_.job.size(); ++rank) require_same_files(rank);
}

void Outlines::require_alike(const Outline& other, const std::string& name) const {
  const Outline& first = all_[0].training;
  if (other.width != first.width) {
    throw bad_input("{} has {} in each row, but {} has {}.", name, counted(other.width, "feature"),
                    path_of(0), first.width);
  }
  // One-hot rows and class numbers would be taken for the same classes, though only one of them may count
  // from 0.
  if (other.label_width != first.label_width) {
    throw bad_input("{} has {}, but {} has {}.", name, counted(other.label_width, "label column"), path_of(0),
                    first.label_width);
  }
  if (other.holds_bytes != first.holds_bytes && options_.normalize == Normalize::automatic) {
    throw bad_input(
        "of {} and {}, only one holds uint8, which is divided by 255. Store both alike, or, if their "
        "scales are the same, pass --normalize none or standard.",
        path_of(0), name);
  }
}

// A path may lead to different files on different nodes.
void Outlines::require_same_files(int rank) const {
  const bool trains = rank < context_.topology.training_ranks();
  const int team = trains && options_.has_data_for_each_team() ? context_.topology.team_of(rank) : 0;
  const RankOutline& own = all_[rank];
  const bool training_differs =
      own.training.rows > 0 && own.training.fingerprint != of_team(team).training.fingerprint;
  if (training_differs || own.test.fingerprint != all_[0].test.fingerprint) {
    const int other = training_differs ? context_.topology.master_of(team) : 0;
    throw bad_input("{} has different contents on rank {} (node {}) and on rank {} (node {}).",
                    training_differs ? path_of(team) : test_path_of(team), other, context_.job.host(other),
                    rank, context_.job.host(rank));
  }
}

}  // namespace codistill
