#include "codistill/comm/pool.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "codistill/comm/detail/control.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

RankError describe_current_exception(int rank, const std::string& host) {
  const char* mangled = abi::__cxa_current_exception_type()->name();
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  const std::string type = readable ? readable.get() : mangled;
  const ExitCode code = to_error(std::current_exception()).code();
  try {
    throw;
  } catch (const std::exception& error) {
    return {code, rank, host, type, error.what()};
  } catch (...) {
    return {code, rank, host, type, "no message"};
  }
}

}  // namespace

RankError::RankError(ExitCode code, int from_rank, const std::string& host, std::string of_type,
                     std::string with_message)
    : Error(code, "rank {} (node {}) threw {}: {}", from_rank, host, of_type, with_message),
      rank(from_rank),
      type(std::move(of_type)),
      message(std::move(with_message)) {}

Pool::Pool(Job& job, const std::function<void(const Group&)>& initializer)
    : job_(job),
      group_(job.make_group("pool", rank_range(0, job.size()))),
      results_(
          job.make_group("pool results", rank_range(0, job.size()), Traffic::light).during("join the pool")),
      thread_(job.has_threads()) {
  if (initializer) run(initializer);
}

void Pool::launch(std::function<std::string(const Group&)> function) {
  if (running_.valid()) throw std::logic_error("join the pool's task before starting another");
  running_ = thread_.submit([this, function = std::move(function)] {
    try {
      result_ = function(group_);
      outcome_ = Outcome::returned;
    } catch (const GroupAborted&) {
      error_ = describe_current_exception(job_.rank(), job_.host(job_.rank()));
      outcome_ = Outcome::aborted;
      group_.abort(error_->message);  // It may have been another group.
    } catch (...) {
      error_ = describe_current_exception(job_.rank(), job_.host(job_.rank()));
      outcome_ = Outcome::threw;
      group_.abort(error_->message);
    }
  });
}

Pool::Outcome Pool::wait_here(Timeout timeout) {
  if (timeout && running_.wait_for(*timeout) != std::future_status::ready) {
    return job_.control_->activity().background_wait != nullptr ? Outcome::waiting : Outcome::busy;
  }
  running_.wait();
  return outcome_;
}

std::vector<std::string> Pool::join(Timeout timeout) {
  if (!running_.valid()) throw std::logic_error("this task has been joined already");
  const std::vector<Outcome> outcomes = all_gather_value(results_, wait_here(timeout));
  const Outcome worst = *std::ranges::max_element(outcomes);
  std::vector<int> culprits;
  for (int rank = 0; rank < job_.size(); ++rank) {
    if (outcomes[rank] == worst) culprits.push_back(rank);
  }
  const auto thrower = std::ranges::find(outcomes, Outcome::threw);
  if (worst == Outcome::waiting && thrower != outcomes.end()) {
    // They wait in some other group than the pool's, which nobody has aborted.
    const RankError error = error_from(static_cast<int>(thrower - outcomes.begin()));
    throw PoolTimeout(fmt::format("{}, and left {} waiting", error.what(), format_ranks(culprits)),
                      {error.rank});
  }
  if (worst >= Outcome::waiting) {
    throw PoolTimeout(fmt::format("{} ({}node {}) {} after {}", format_ranks(culprits),
                                  culprits.size() > 1 ? "the first on " : "", job_.host(culprits.front()),
                                  worst == Outcome::busy ? "had not finished" : "still waited for data",
                                  format_duration(timeout.value_or(Seconds(0)).count())),
                      culprits);
  }
  running_.get();
  if (worst == Outcome::returned) return all_gather_value(results_, result_);
  group_.restart();
  throw error_from(culprits.front());
}

RankError Pool::error_from(int rank) {
  const RankError own = rank == job_.rank() ? error_.value() : RankError(ExitCode::failed, rank, "", "", "");
  const auto code = broadcast_value(results_, own.code(), rank);
  auto type = broadcast_value(results_, own.type, rank);
  return {code, rank, job_.host(rank), std::move(type), broadcast_value(results_, own.message, rank)};
}

}  // namespace codistill
