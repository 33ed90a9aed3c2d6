#include "codistill/comm/job.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <set>

#include "codistill/comm/detail/group_state.hpp"
#include "codistill/comm/detail/mpi.hpp"
#include "codistill/comm/detail/mpi_start.hpp"
#include "codistill/comm/launch.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/device.hpp"
#include "codistill/core/hash.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

using detail::check_mpi;

/// MPI's own start and end have no deadline, and the watchdog is not there during them.
std::unique_ptr<PeriodicTask> deadline_for(const char* phase, std::optional<Seconds> timeout,
                                           const LastWords& last_words) {
  if (!timeout) return nullptr;
  // Rank 0 reports first; another does only if rank 0 is the one that hangs.
  const Seconds limit = std::max(*timeout, Seconds(30)) + Seconds(std::min(launched_rank(), 2) * 3);
  // In ticks, so that a stopped rank, which the launcher wakes to end it, does not report a second time.
  constexpr Seconds kTick{0.25};
  return std::make_unique<PeriodicTask>(kTick, [=, waited = Seconds(0)]() mutable {
    if ((waited += kTick) < limit) return;
    const std::string shortage = detail::descriptor_shortage(launched_rank());
    const Error error =
        !shortage.empty()
            ? Error(ExitCode::peer, shortage)
            : Error(ExitCode::peer,
                    "rank {} (node {}) has waited {} for the other ranks to {} MPI. Check the nodes "
                    "and the network, or raise --timeout.",
                    launched_rank(), host_name(), format_duration(limit.count()), phase);
    if (last_words) last_words(error);
    Console(true).error(error.what());
    std::_Exit(static_cast<int>(error.code()));
  });
}

struct RankFacts {
  std::array<char, 72> host{};
  int thread_level = 0;
};

std::vector<RankFacts> gather_facts(int size, int thread_level) {
  RankFacts own{.thread_level = thread_level};
  host_name().copy(own.host.data(), own.host.size() - 1);
  std::vector<RankFacts> all(size);
  check_mpi(MPI_Allgather(&own, sizeof(own), MPI_CHAR, all.data(), sizeof(own), MPI_CHAR, MPI_COMM_WORLD),
            "MPI_Allgather");
  return all;
}

}  // namespace

Job::Job(std::optional<Seconds> timeout, const LastWords& last_words) : timeout_(timeout) {
  if (const auto problem = launch_problem()) throw Error(ExitCode::bad_input, *problem);
  const auto deadline = deadline_for("start", timeout_, last_words);
  const int thread_level = detail::start_mpi();
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (const auto problem = launch_problem(size)) {
    MPI_Finalize();
    throw Error(ExitCode::bad_input, *problem);
  }
  std::vector<std::string> hosts;
  for (const RankFacts& facts : gather_facts(size, thread_level)) {
    hosts.emplace_back(facts.host.data());
    has_threads_ = has_threads_ && facts.thread_level == MPI_THREAD_MULTIPLE;
  }
  control_ = std::make_shared<detail::Control>(hosts, timeout_, has_threads_);
  set_last_words(last_words);
  world_ = make_group("world", rank_range(0, size), Traffic::light);
}

Job::~Job() {
  try {
    make_group("farewell", rank_range(0, size()), Traffic::light).during("end the job").barrier();
  } catch (...) {
    fail(to_error(std::current_exception()));
  }
  const auto deadline = deadline_for("end", timeout_, {});
  shutdown_groups();
  control_->close();
  MPI_Finalize();
}

int Job::rank() const { return control_->rank(); }
int Job::size() const { return static_cast<int>(control_->hosts().size()); }
const std::string& Job::host(int rank) const { return control_->hosts().at(rank); }

int Job::ranks_on_this_host() const {
  return static_cast<int>(std::ranges::count(control_->hosts(), host(rank())));
}

std::string Job::transport() const { return control_->uses_nccl ? "nccl" : "mpi"; }

void Job::begin_warm_up() { control_->excuse_for(Seconds(backend::is_gpu() ? 180 : 0)); }
void Job::end_warm_up() { control_->excuse_for(Seconds(0)); }

std::string Job::mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view all(text.data());
  return std::string(all.substr(0, all.find_first_of(",\n")));
}

Group Job::make_group(const std::string& name, const std::vector<int>& ranks, Traffic traffic) {
  const std::set<int> distinct(ranks.begin(), ranks.end());
  if (!distinct.contains(rank()) || distinct.size() < ranks.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= size()) {
    throw std::invalid_argument(
        fmt::format("the group \"{}\" must list distinct ranks from 0 to {}, with rank {}, "
                    "which makes it, among them",
                    name, size() - 1, rank()));
  }
  Hasher hasher;
  const Index earlier =
      groups_made_[hasher.add(bytes_of(name)).add(std::as_bytes(std::span(ranks))).value()]++;
  const auto id = static_cast<Index>(hasher.add(std::as_bytes(std::span(&earlier, 1))).value() >> 1);
  auto state = std::make_shared<detail::GroupState>(control_, name, ranks, id, traffic == Traffic::bulk);
  std::erase_if(groups_, [](const auto& group) { return group.expired(); });
  groups_.push_back(state);
  return Group(std::move(state));
}

void Job::shutdown_groups() {
  for (const auto& group : groups_) {
    if (const auto state = group.lock()) state->shutdown();
  }
}

void Job::restart_groups() {
  for (const auto& group : groups_) {
    if (const auto state = group.lock()) state->restart();
  }
}

Health Job::check_health(int peer, Seconds timeout) {
  if (peer < 0 || peer >= size()) {
    throw std::invalid_argument(fmt::format("a job of {} has no rank {}", counted(size(), "rank"), peer));
  }
  return control_->ping({peer}, timeout).empty() ? Health::healthy : Health::unreachable;
}

SyncPoints& Job::sync_points() { return control_->sync_points(); }
void Job::set_step(Index step) { control_->activity().step.store(step, std::memory_order_relaxed); }
void Job::set_roles(std::function<std::string(int)> describe) {
  control_->watchdog().set_roles(std::move(describe));
}
void Job::set_advice(std::string advice) { control_->watchdog().set_advice(std::move(advice)); }

void Job::set_last_words(LastWords speak) { control_->watchdog().set_last_words(std::move(speak)); }

void Job::fail(const Error& error) {
  const std::string gpu = Device::gpu() ? fmt::format(", GPU {}", Device::gpu()->number) : "";
  if (size() == 1 && gpu.empty()) end(error);
  // A network's error strikes the ranks that are left, so look for those that are not.
  std::vector<std::string> lost;
  for (const int peer : error.code() == ExitCode::peer ? control_->ping(rank_range(0, size()), Seconds(1.5))
                                                       : std::vector<int>()) {
    lost.push_back(fmt::format("rank {} (node {})", peer, host(peer)));
  }
  const Index step = control_->activity().step;
  const std::string diagnosis =
      lost.empty() ? ""
                   : fmt::format("{} stopped answering{}. It showed on ", format_list(lost, 8),
                                 step >= 0 ? fmt::format(" by step {}", step) : "");
  end({error.code(), "{}rank {} (node {}{}): {}", diagnosis, rank(), host(rank()), gpu, error.what()});
}

void Job::end(const Error& error) {
  // The watchdog's thread ends the job, unless it hangs itself. Short waits leave out the time in which this
  // process is stopped.
  constexpr Seconds kWait{0.1};
  for (Seconds left = size() > 1 ? control_->watchdog().report(error) + Seconds(1) : Seconds(0);
       left.count() > 0; left -= kWait)
    control_->wait_until("report a failure", kWait, [] { return false; });
  control_->watchdog().end_job(error);
}

std::vector<int> rank_range(int first, int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

}  // namespace codistill
