#include "codistill/comm/agreement.hpp"

#include <array>
#include <thread>

#include "codistill/comm/launch.hpp"
#include "codistill/comm/sharing.hpp"
#include "codistill/core/console.hpp"

namespace codistill {

void propagate_error(const Group& group, const std::optional<Error>& own, bool name_rank) {
  std::array votes{own ? group.rank() : group.size(), own ? 1 : 0};
  group.all_reduce(votes, Reduction::min);
  const auto [first, all_failed] = votes;
  if (first == group.size()) return;

  const auto code = broadcast_value(group, own ? own->code() : ExitCode::done, first);
  const auto message = broadcast_value(group, std::string(own ? own->what() : ""), first);
  if (!name_rank || all_failed == 1) throw SharedError({code, message});
  throw SharedError({code, "rank {} (node {}): {}", group.members()[first], group.host(first), message});
}

ExitCode run_as_job(Seconds timeout, const std::function<ExitCode(Job&)>& work, const LastWords& last_words) {
  std::optional<Job> job;
  if (const auto failure = failure_of([&] { job.emplace(timeout, last_words); })) {
    Console(launched_rank() == 0).error(failure->what());
    // A launcher kills the rest when one process fails, and rank 0 may not have spoken yet.
    if (launched_rank() != 0) std::this_thread::sleep_for(Seconds(0.5));
    return failure->code();
  }
  try {
    return ending_the_job_on_lone_failures(*job, [&] { return work(*job); });
  } catch (const SharedError& error) {
    Console(job->rank() == 0).error(error.what());
    return error.code();
  }
}

}  // namespace codistill
