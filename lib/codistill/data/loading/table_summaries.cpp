#include "codistill/data/loading/table_summaries.hpp"

#include "codistill/comm/agreement.hpp"
#include "codistill/core/text.hpp"

namespace codistill {

void TableSummaries::share(const Group& world, const RankSummary& own, const std::function<void()>& work) {
  all_ = all_gather_results(world, [&] { return work(), own; });
}

void TableSummaries::require_alike_shapes() const {
  for (int team = 0; team < topology_.teams(); ++team) {
    const RankSummary& summary = of_team(team);
    if (summary.training_rows == 0) {
      throw bad_input("--split-data leaves team {} none of the {} of {}.", team,
                      counted(summary.training.rows, "row"), path_of(team));
    }
    require_alike(summary.training, path_of(team));
    if (summary.test.rows > 0) require_alike(summary.test, "the test set in " + test_path_of(team));
    if (summary.validation.rows > 0)
      require_alike(summary.validation, "the validation set in " + validation_path_of(team));
  }
}

void TableSummaries::require_bytes_in_all_or_none() const {
  for (int team = 0; team < topology_.teams(); ++team) {
    const RankSummary& own = of_team(team);
    for (const auto& [set, path] : {std::pair(own.training, path_of(team)),
                                    {own.test, test_path_of(team)},
                                    {own.validation, validation_path_of(team)}}) {
      if (set.rows == 0 || set.holds_bytes == all_[0].training.holds_bytes) continue;
      throw bad_input(
          "of {} and {}, only one holds uint8, which is divided by 255. Store both alike, or, if their "
          "scales are the same, pass --normalize none or standard.",
          path_of(0), path);
    }
  }
}

void TableSummaries::require_same_contents() const {
  for (int team = 0; team < topology_.teams(); ++team) {
    if (options_.test_data.empty() && options_.has_data_for_each_team() &&
        of_team(team).test.fingerprint != all_[0].test.fingerprint) {
      throw bad_input(
          "{} and {} do not bring the same test set, but teams are compared on one. Pass --test-data.",
          path_of(0), path_of(team));
    }
  }
  for (int rank = 1; rank < job_.size(); ++rank) {
    require_same_files(rank);
    if (all_[rank].validation.fingerprint == all_[0].validation.fingerprint) continue;
    throw bad_input(
        "rank 0 and rank {} (node {}) have different validation rows, but all must have the same. Name one "
        "set with --validation-data.",
        rank, job_.host(rank));
  }
}

void TableSummaries::require_alike(const TableSummary& other, const std::string& name) const {
  const TableSummary& first = all_[0].training;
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
}

// A path may lead to different files on different nodes.
void TableSummaries::require_same_files(int rank) const {
  const bool trains = rank < topology_.training_ranks();
  const int team = trains && options_.has_data_for_each_team() ? topology_.team_of(rank) : 0;
  const RankSummary& own = all_[rank];
  const bool training_differs =
      own.training.rows > 0 && own.training.fingerprint != of_team(team).training.fingerprint;
  if (training_differs || own.test.fingerprint != all_[0].test.fingerprint) {
    const int other = training_differs ? topology_.leader_of(team) : 0;
    throw bad_input("{} has different contents on rank {} (node {}) and on rank {} (node {}).",
                    training_differs ? path_of(team) : test_path_of(team), other, job_.host(other), rank,
                    job_.host(rank));
  }
}

}  // namespace codistill
