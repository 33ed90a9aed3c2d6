#pragma once

#include <functional>

#include "codistill/comm/job.hpp"
#include "codistill/data/loading/data_loader.hpp"
#include "codistill/data/row_reader.hpp"

namespace codistill {

class Scratch;

/// A data set that one rank of each node, its reader, opens for all that want it there. So it is fetched,
/// parsed and held once. Making one, and each function that can fail, is collective over the whole job and
/// throws a SharedError.
class NodeTable {
 public:
  /// A rank without a source only takes part in the agreements. With `earlier`, it reuses that one's copies.
  NodeTable(Job& job, std::optional<TableSource> source, const NodeTable* earlier = nullptr);
  /// For a set that no rank wants. Nothing about it is sent.
  explicit NodeTable(Job& job) : job_(job), world_(job.world()), is_wanted_anywhere_(false) {}

  explicit operator bool() const { return source_.has_value(); }
  /// Of no rows without a source.
  const TableInfo& info() const { return info_; }

  /// Brings named columns into this order.
  void match_columns(const std::vector<std::string>& columns);

  /// From here on it has the features of this encoding. It fails as on_node() does.
  /// With `warns`, it names the categories that the encoding lacks.
  void encode(const FeatureEncoding& encoding, bool warns = true);

  HostRows format(const DataSpec& spec) const { return {info_, spec.label_form(), info_.rows}; }

  using Work = std::function<std::string(const std::shared_ptr<Table>&)>;
  /// Runs the work on each reader, and gives every rank what its reader returned.
  std::string on_reader(const Work& work) const;
  /// The same, but only the reader's own node learns of a failure. The caller must tell the others.
  std::string on_node(const Work& work) const;

  /// The table on each rank that has a source. A reader must keep its own until the others are done.
  std::shared_ptr<Table> open_everywhere(bool in_any_order = false);

  /// Reads and checks every row, and keeps them unless they are streamed. Only a reader gets the moments of
  /// the `measured` rows. A set that nothing has compared with the spec yet `is_new`.
  ScanResult scan(const DataSpec& spec, bool is_streamed, const RowSelection& measured = RowSelection(),
                  Index share_min_rows = 0, bool is_new = false);
  /// After that. Nothing without a source. It is local.
  std::optional<LoadedSet> loaded(const DataSpec& spec, const Normalization& normalization, DataDevice device,
                                  bool has_ignored_labels = false) const;

 private:
  void open();
  void update_info(const std::function<void()>& change_table);

  Job& job_;
  Group world_;
  std::optional<TableSource> source_;
  std::optional<Group> node_;
  std::shared_ptr<Scratch> scratch_;
  std::shared_ptr<Table> table_;
  TableInfo info_;
  std::vector<std::string> columns_;  ///< The order that match_columns() has asked for.
  std::optional<FeatureEncoding> encoding_;
  HostRows rows_;
  bool is_streamed_ = false;
  bool is_wanted_anywhere_ = true;
};

/// Those of `ranks` that are on this rank's node. All of them call it.
Group neighbours_among(Job& job, const std::string& name, const std::vector<int>& ranks);

}  // namespace codistill
