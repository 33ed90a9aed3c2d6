#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "codistill/comm/group.hpp"
#include "codistill/core/heartbeat.hpp"

namespace codistill {

class SyncPoints;
namespace detail {
class Control;
}

enum class Health { healthy, unreachable };
using LastWords = std::function<void(const Error&)>;

/// Starts MPI, makes groups, and runs the watchdog. There is one in each process.
class Job {
 public:
  /// `timeout` is how long a rank may be silent, or keep others waiting without updating its heartbeat,
  /// before the job is ended with exit code 4 and a message that names it. Without one, the job waits
  /// forever. `last_words` are as for set_last_words(), but hold while MPI starts too.
  explicit Job(std::optional<Seconds> timeout = Seconds(60), const LastWords& last_words = {});
  /// Waits for the other ranks, shuts all groups down and ends MPI.
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  int rank() const;
  int size() const;
  const std::string& host(int rank) const;
  int ranks_on_this_host() const;
  /// Whether MPI may be called from several threads.
  bool has_threads() const { return has_threads_; }
  static std::string mpi_version();

  /// "nccl" or "mpi": the transport for bulk traffic in new or restarted groups. JobDevice sets it.
  std::string transport() const;

  /// For light traffic.
  const Group& world() const { return *world_; }

  /// Called by the listed ranks, and only by them, with the same arguments. Ranks that share several groups
  /// make them in the same order.
  Group make_group(const std::string& name, const std::vector<int>& ranks, Traffic traffic = Traffic::bulk);
  /// For every group that this rank has, the world included.
  void shutdown_groups();
  void restart_groups();

  /// The peer answers even while it computes. Throws std::invalid_argument for a rank that is not in the job.
  Health check_health(int peer, Seconds timeout);

  /// On a GPU, contexts, communicators and first launches take long and show no progress. Between these two
  /// calls, and for three minutes at most, only silence counts against this rank.
  void begin_warm_up();
  void end_warm_up();

  SyncPoints& sync_points();

  /// What the watchdog's message says: the step, each rank's role, and a last line on how to go on.
  void set_step(Index step);
  void set_roles(std::function<std::string(int)> describe);
  void set_advice(std::string advice);
  /// Called just before that message, or that of fail() or end(), on the rank that prints it and on any
  /// thread.
  void set_last_words(LastWords speak);

  /// For a failure that the other ranks cannot learn of in good order: prints it once, and ends them all.
  [[noreturn]] void fail(const Error& error);
  /// The same without this rank's name in front, for a message that already says who is at fault.
  [[noreturn]] void end(const Error& error);

 private:
  friend class Pool;
  friend class JobDevice;

  std::optional<Seconds> timeout_;
  bool has_threads_ = true;
  std::shared_ptr<detail::Control> control_;
  std::vector<std::weak_ptr<detail::GroupState>> groups_;
  std::map<std::uint64_t, Index> groups_made_;  ///< By the hash of their name and members.
  std::optional<Group> world_;
};

/// first, first + 1, ..., first + count - 1.
std::vector<int> rank_range(int first, int count);

}  // namespace codistill
