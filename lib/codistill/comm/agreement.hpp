#pragma once

#include <functional>
#include <optional>
#include <type_traits>

#include "codistill/comm/job.hpp"
#include "codistill/comm/sharing.hpp"

namespace codistill {

/// An error that every rank of a group has thrown together, so that they can leave in good order.
class SharedError : public Error {
 public:
  explicit SharedError(const Error& error) : Error(error) {}
};

/// Throws the lowest failing rank's error on every rank. With `name_rank`, the message says which rank and
/// node that was, unless all of them failed.
void propagate_error(const Group& group, const std::optional<Error>& own, bool name_rank = true);

/// Runs work that can fail on some ranks only, and lets all fail together. The work must not wait for other
/// ranks.
template <class Work>
auto run_collectively(const Group& group, Work work) {
  using Result = std::invoke_result_t<Work>;
  if constexpr (std::is_void_v<Result>) {
    propagate_error(group, failure_of(work));
  } else {
    std::optional<Result> result;
    propagate_error(group, failure_of([&] { result.emplace(work()); }));
    return std::move(*result);
  }
}

/// The same, for work that only the group's first rank does.
inline void on_first_rank(const Group& group, const std::function<void()>& work) {
  propagate_error(group, group.rank() == 0 ? failure_of(work) : std::nullopt, false);
}

namespace detail {
std::vector<std::string> gather_outcomes(const Group& group, const std::function<std::string()>& work,
                                         bool name_rank);
std::string broadcast_outcome(const Group& group, const std::function<std::string()>& work);
}  // namespace detail

// Between sites each exchange takes tens of milliseconds, so these three save one.

/// run_collectively(), and then all_gather_value() of its result.
template <class Work>
auto all_gather_results(const Group& group, Work work, bool name_rank = true) {
  using Result = std::invoke_result_t<Work>;
  std::vector<Result> results;
  for (const std::string& bytes : detail::gather_outcomes(
           group, [&] { return pack(work()); }, name_rank))
    results.push_back(unpack<Result>(bytes));
  return results;
}

/// on_first_rank(), and then broadcast_value() of its result. The first rank does not wait for the others.
template <class Work>
auto broadcast_result(const Group& group, Work work) {
  return unpack<std::invoke_result_t<Work>>(detail::broadcast_outcome(group, [&] { return pack(work()); }));
}

/// For work whose inputs are the same on all ranks, which therefore fail together without a message.
template <class Work>
auto failing_alike(Work work) {
  try {
    return work();
  } catch (const Error& error) {
    throw SharedError(error);
  }
}

/// Lets a SharedError pass. Any other exception is this rank's alone, while its peers wait for it: that ends
/// the job here, before the caller's objects are destroyed under threads and transfers that still use them.
template <class Work>
auto ending_the_job_on_lone_failures(Job& job, const Work& work) {
  try {
    return work();
  } catch (const SharedError&) {
    throw;
  } catch (...) {
    job.fail(to_error(std::current_exception()));
  }
}

/// Starts MPI, runs a command's work and ends MPI. An error is printed once, and becomes every rank's exit
/// code.
ExitCode run_as_job(Seconds timeout, const std::function<ExitCode(Job&)>& work,
                    const LastWords& last_words = {});

}  // namespace codistill
