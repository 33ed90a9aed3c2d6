#pragma once

#include <atomic>

#include "codistill/sites/message.hpp"
#include "codistill/storage/location.hpp"

namespace codistill {

/// The files that sites share. `sites/NAME/` has those that one site writes, and `records/` those that any
/// may create. docs/exchange-format.md lists them. Each is bound to its name, its site and the run.
///
/// One thread at a time uses an Exchange. A failure of the store has the exit code for storage.
class Exchange {
 public:
  /// In place of a site's name.
  static constexpr const char* kRecords = "";
  /// The two files that come before the run has an id.
  static constexpr const char *kStatus = "status", *kOutline = "outline";
  /// The limit for what has no tensors, and for the header of what has.
  static constexpr Index kMostHeaderBytes = 100'000'000;

  /// Common to a site's threads.
  struct Shared {
    std::string url, secret;
    std::string run = {};  ///< Set once, before any file that is bound to it is used.
    std::string anchor =
        {};  ///< A local file without which nothing is written. Set before other threads start.
    std::atomic<Index> bytes_sent = 0, bytes_received = 0;
  };
  struct Arrival {
    std::optional<Message> message = {};
    std::string fault = {};   ///< As in "is damaged". Empty if the file is fine or absent.
    bool is_foreign = false;  ///< It is whole, so waiting will not mend the fault.
  };

  /// Reads the secret of --exchange-key, if there is one.
  Exchange(const std::string& url, const std::string& key_file);
  /// For another thread.
  std::shared_ptr<Exchange> another() const { return std::shared_ptr<Exchange>(new Exchange(shared_)); }
  /// Whether a folder looks like one.
  static bool is_at(const std::string& url);

  Shared& shared() const { return *shared_; }
  std::string url() const { return root_.url(); }

  /// A file with more than `most_bytes` of payload is not fetched.
  Arrival read(const std::string& site, const std::string& name, Index most_bytes = 0) const;
  void write(const std::string& site, const std::string& name, Message& message) const;
  /// As FileSystem::create().
  bool create(const std::string& site, const std::string& name, Message message) const;
  void remove(const std::string& site, const std::string& name) const {
    (folder_of(site) / file_of(name)).remove();
  }

  /// Throws RefusedRequest if the folder is not ours to write.
  void make_folder(const std::string& site) const;
  /// From here on, a folder that lacks this file counts as unreachable. Writing would make a new exchange in
  /// the place of one whose file system has gone.
  void anchor_at(const std::string& site, const std::string& name) const {
    shared_->anchor = (folder_of(site) / file_of(name)).local_path().value_or("");
  }
  void require_anchor() const;
  /// Removes what the site's killed launches were writing. No thread may be writing meanwhile.
  void remove_leftovers(const std::string& site) const;
  /// When the store got a file, by its own clock.
  double modified(const std::string& site, const std::string& name) const {
    return (folder_of(site) / file_of(name)).status().value_or(FileInfo()).modified;
  }
  std::vector<std::string> sites() const;
  std::vector<std::string> names(const std::string& site) const;
  /// The N of each of the site's files that is named KIND-N, rising.
  std::vector<Index> numbers(const std::string& site, const std::string& kind) const;
  static std::string numbered(const std::string& kind, Index number);

 private:
  explicit Exchange(std::shared_ptr<Shared> shared) : shared_(std::move(shared)), root_(shared_->url) {}

  static std::string file_of(const std::string& name) { return name + ".safetensors"; }
  Location folder_of(const std::string& site) const {
    return site.empty() ? root_ / "records" : root_ / "sites" / site;
  }
  std::string binding_of(const std::string& site, const std::string& name) const;
  TextInput sealed(const std::string& site, const std::string& name, Message& message) const;
  Arrival opened(std::string file, const std::string& binding) const;

  std::shared_ptr<Shared> shared_;
  Location root_;
};

}  // namespace codistill
