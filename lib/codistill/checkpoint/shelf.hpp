#pragma once

#include <map>

#include "codistill/checkpoint/store.hpp"

namespace codistill {

/// A run's checkpoints on any file system. It looks into a file only when asked, and again only if that
/// changes.
class Shelf {
 public:
  using Glancer = std::function<Glance(const Location&)>;

  Shelf(Location folder, Glancer glance) : folder_(std::move(folder)), glance_(std::move(glance)) {}

  Location run() const { return folder_.parent(); }
  const Location& folder() const { return folder_; }
  Location file(const StoredCheckpoint& stored) const { return folder() / stored.info.name; }

  void refresh();
  /// As of the last refresh, by rising number.
  const std::vector<StoredCheckpoint>& stored() const { return stored_; }
  const StoredCheckpoint* find(const std::string& name) const;

  /// Nothing for a damaged file.
  std::optional<Head> head(const StoredCheckpoint& stored);
  /// For a file that has just been written, or found damaged.
  void remember(const std::string& name, const FileInfo& info, std::optional<Head> head);
  /// The one with the highest number that has a head.
  const StoredCheckpoint* newest();

  /// Whether the checkpoints of both are of one run or its branches, as far as they have any.
  bool is_kin_of(Shelf& other);

 private:
  struct Known {
    FileInfo info;
    std::optional<Head> head;
  };

  Location folder_;
  Glancer glance_;
  std::vector<StoredCheckpoint> stored_;
  std::map<std::string, Known> known_;
};

}  // namespace codistill
