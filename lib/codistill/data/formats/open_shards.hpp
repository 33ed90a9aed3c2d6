#pragma once

#include <set>

#include "codistill/core/index.hpp"
#include "codistill/core/system.hpp"

namespace codistill {

/// Decides which files of a data set stay open. A shuffled window reads from all of them, and each opening
/// is a request to a parallel file system's metadata server.
///
/// Those that are read first stay, as far as descriptors and memory allow. Shards are read in cycles, so
/// closing the least recently used one would close each just before its turn.
template <class Shard>
class OpenShards {
 public:
  /// Call it before each read. `cached_bytes` is what the shard may hold unpacked while it is open.
  void use(Shard& shard, Index cached_bytes) {
    if (&shard == passing_ || staying_.contains(&shard)) return;
    if (passing_ != nullptr) passing_->close();
    const Index bytes = kBytesOfOpenFile + cached_bytes;
    const bool stays = bytes_ + bytes <= kMostBytes && !has_nearly_open(open_file_limit() / 2);
    passing_ = stays ? nullptr : &shard;
    if (!stays) return;
    staying_.insert(&shard);
    bytes_ += bytes;
  }

  void close() {
    if (passing_ != nullptr) passing_->close();
    for (Shard* shard : staying_) shard->close();
    *this = {};
  }

 private:
  static constexpr Index kBytesOfOpenFile = 600'000;  ///< HDF5's cache of metadata.
  static constexpr Index kMostBytes = 256 << 20;

  std::set<Shard*> staying_;
  Shard* passing_ = nullptr;
  Index bytes_ = 0;
};

}  // namespace codistill
