#pragma once

#include <functional>
#include <optional>
#include <type_traits>

#include "codistill/comm/job.hpp"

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

/// Lets a SharedError pass. Any other exception is this rank's alone, while its peers wait for it: that ends
/// the job here, before the caller's objects are destroyed under threads and transfers that still use them.
template <class Work>
auto ending_the_job_on_lone_failures(Job& job, Work work) {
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
