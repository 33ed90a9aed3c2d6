#pragma once

#include "codistill/comm/topology.hpp"
#include "codistill/data/options.hpp"
#include "codistill/data/table.hpp"

namespace codistill {

/// What ranks compare of a table. No rows means no table.
struct TableSummary {
  TableSummary() = default;
  explicit TableSummary(const TableInfo& table)
      : rows(table.rows),
        width(table.width),
        label_width(table.label_width),
        holds_bytes(table.holds_bytes),
        has_weights(table.has_weights),
        // Bytes cannot be missing.
        needs_encoding(!table.categories.empty() || (table.imputes && !table.holds_bytes)),
        has_test_split(table.has_test_split),
        has_validation_split(!table.validation_split.empty()) {}

  Index rows = 0;
  Index width = 0;
  Index label_width = 0;
  bool holds_bytes = false;
  bool has_weights = false;
  bool needs_encoding = false;
  bool has_test_split = false;
  bool has_validation_split = false;
  std::uint64_t fingerprint = 0;
};

struct RankSummary {
  TableSummary training;
  TableSummary test;
  TableSummary validation;
  Index training_rows = 0;
  double total_memory = 0, free_memory = 0;  ///< Of its node, before any data was loaded.
};

/// Those of every rank. Each of the checks fails alike on all ranks.
class TableSummaries {
 public:
  TableSummaries(const Job& job, const Topology& topology, const DataOptions& options)
      : job_(job), topology_(topology), options_(options) {}

  /// Runs work that completes this rank's summary and may fail, and then gathers all.
  void share(
      const Group& world, const RankSummary& own, const std::function<void()>& work = [] {});
  const std::vector<RankSummary>& all() const { return all_; }
  const RankSummary& of_team(int team) const { return all_[topology_.leader_of(team)]; }

  const std::string& path_of(int team) const {
    return options_.data[options_.has_data_for_each_team() ? team : 0];
  }
  const std::string& test_path_of(int team) const {
    return options_.test_data.empty() ? path_of(team) : options_.test_data;
  }

  const std::string& validation_path_of(int team) const {
    return options_.validation_data.empty() ? path_of(team) : options_.validation_data;
  }

  void require_alike_shapes() const;
  /// For a run that divides uint8 by 255.
  void require_bytes_in_all_or_none() const;
  void require_same_contents() const;

 private:
  void require_alike(const TableSummary& other, const std::string& name) const;
  void require_same_files(int rank) const;

  const Job& job_;
  const Topology& topology_;
  const DataOptions& options_;
  std::vector<RankSummary> all_;
};

}  // namespace codistill
