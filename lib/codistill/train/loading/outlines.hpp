#pragma once

#include "codistill/data/table.hpp"
#include "codistill/train/context.hpp"

namespace codistill {

/// What ranks compare of a table. No rows means no table.
struct Outline {
  Outline() = default;
  explicit Outline(const TableInfo& table)
      : rows(table.rows),
        width(table.width),
        label_width(table.label_width),
        holds_bytes(table.holds_bytes),
        has_test_part(table.has_test_part) {}

  Index rows = 0;
  Index width = 0;
  Index label_width = 0;
  bool holds_bytes = false;
  bool has_test_part = false;
  std::uint64_t fingerprint = 0;
};

struct RankOutline {
  Outline training;
  Outline test;
  Task task = Task::automatic;
  Index training_rows = 0;
};

/// Those of every rank. Each of the checks fails alike on all ranks.
class Outlines {
 public:
  explicit Outlines(const Context& context) : context_(context), options_(context.options) {}

  void share(const Group& world, const RankOutline& own);
  const RankOutline& of_rank(int rank) const { return all_[rank]; }
  const RankOutline& of_team(int team) const { return all_[context_.topology.master_of(team)]; }

  const std::string& path_of(int team) const {
    return options_.data[options_.has_data_for_each_team() ? team : 0];
  }
  const std::string& test_path_of(int team) const {
    return options_.test_data.empty() ? path_of(team) : options_.test_data;
  }

  void require_alike_shapes() const;
  void require_same_contents() const;

 private:
  void require_alike(const Outline& other, const std::string& name) const;
  void require_same_files(int rank) const;

  const Context& context_;
  const TrainOptions& options_;
  std::vector<RankOutline> all_;
};

}  // namespace codistill
