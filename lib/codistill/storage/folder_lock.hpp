#pragma once

#include <memory>
#include <optional>
#include <string>

#include "codistill/core/threads.hpp"
#include "codistill/storage/files.hpp"

namespace codistill {

/// One job's claim on a folder, which ends with its process however that ends.
///
/// The holder locks the file `.lock`, and rewrites it twice a second. The lock only settles a tie and spares
/// a wait: some file systems have none, others keep them within one node, and NFS keeps that of a dead node.
/// So a newcomer watches for the rewriting, and replaces a file that stands still. A holder that was only
/// suspended on another node learns of that from require_held().
class FolderLock {
 public:
  /// Throws if a living job holds the folder.
  explicit FolderLock(std::string folder);
  ~FolderLock();

  const std::string& token() const { return token_; }

  /// Throws unless the folder's path still leads to this claim. From any thread.
  void require_held() const { require_shown(folder_, token_); }
  static void require_shown(const std::string& folder, const std::string& token);

  /// Whether this process finds the holder's token in the folder: whether it is the same folder here.
  static bool shows(const std::string& folder, const std::string& token);

 private:
  enum class Lock { held, refused, unsupported };

  void open_and_lock();
  void unlock_if_mandatory();
  bool holder_lives(const std::string& claim) const;
  bool write_claim();

  std::string folder_;
  std::string path_;
  std::string token_;
  std::optional<OpenFile> file_;
  Lock lock_ = Lock::unsupported;
  Index beats_ = 0;
  std::unique_ptr<PeriodicTask> heartbeat_;
};

}  // namespace codistill
