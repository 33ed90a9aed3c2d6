#include "codistill/comm/agreement.hpp"

#include <array>
#include <thread>

#include "codistill/comm/launch.hpp"
#include "codistill/core/console.hpp"

namespace codistill {
namespace {

/// The exit code in one byte, and then the result or the error's message.
std::string outcome_of(const std::function<std::string()>& work) {
  std::string result;
  const std::optional<Error> failure = failure_of([&] { result = work(); });
  return static_cast<char>(failure ? failure->code() : ExitCode::done) + (failure ? failure->what() : result);
}

ExitCode code_of(const std::string& outcome) { return static_cast<ExitCode>(outcome.front()); }

SharedError error_of(const Group& group, int rank, ExitCode code, const std::string& message,
                     bool name_rank) {
  if (!name_rank) return SharedError({code, message});
  return SharedError({code, "rank {} (node {}): {}", group.members()[rank], group.host(rank), message});
}

}  // namespace

std::vector<std::string> detail::gather_outcomes(const Group& group, const std::function<std::string()>& work,
                                                 bool name_rank) {
  std::vector<std::string> all = all_gather_value(group, outcome_of(work));
  const auto has_failed = [](const std::string& outcome) { return code_of(outcome) != ExitCode::done; };
  if (const auto first = std::ranges::find_if(all, has_failed); first != all.end()) {
    throw error_of(group, static_cast<int>(first - all.begin()), code_of(*first), first->substr(1),
                   name_rank && !std::ranges::all_of(all, has_failed));
  }
  for (std::string& outcome : all) outcome.erase(0, 1);
  return all;
}

std::string detail::broadcast_outcome(const Group& group, const std::function<std::string()>& work) {
  const std::string outcome = broadcast_value(group, group.rank() == 0 ? outcome_of(work) : "");
  if (code_of(outcome) != ExitCode::done) throw SharedError({code_of(outcome), outcome.substr(1)});
  return outcome.substr(1);
}

void propagate_error(const Group& group, const std::optional<Error>& own, bool name_rank) {
  std::array votes{own ? group.rank() : group.size(), own ? 1 : 0};
  group.all_reduce(votes, Reduction::min);
  const auto [first, all_failed] = votes;
  if (first == group.size()) return;

  const auto code = broadcast_value(group, own ? own->code() : ExitCode::done, first);
  const auto message = broadcast_value(group, std::string(own ? own->what() : ""), first);
  throw error_of(group, first, code, message, name_rank && all_failed == 0);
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
