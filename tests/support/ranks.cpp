#include "support/ranks.hpp"

#include <optional>
#include <stdexcept>

#include "codistill/comm/pool.hpp"
#include "codistill/core/device.hpp"

namespace codistill::testing {
namespace {

constexpr Seconds kLongestTest{120};

// GoogleTest gives a test no arguments.
Job* current_job = nullptr;
std::optional<Pool> shared_pool;

}  // namespace

Job& job() { return *current_job; }

void use_job(Job* job) {
  current_job = job;
  shared_pool.reset();
  if (job != nullptr) shared_pool.emplace(*job);
}

void on_all_ranks(Needs needs, const std::function<void(const Group&)>& body) {
  if (job().size() < needs.ranks) GTEST_SKIP() << "needs " << needs.ranks << " ranks";
  const int gpus = Device::kind() == "gpu" ? job().size() : 0;
  if (gpus < needs.gpus) GTEST_SKIP() << "needs " << needs.gpus << " GPUs";
  const auto checked_body = [&](const Group& group) {
    body(group);
    if (::testing::Test::HasFatalFailure()) throw std::runtime_error("an assertion failed");
  };
  try {
    shared_pool->run(checked_body, kLongestTest);
  } catch (const RankError& error) {
    if (error.rank == job().rank()) ADD_FAILURE() << error.what();
  } catch (const PoolTimeout& error) {
    job().fail(error);
  }
}

}  // namespace codistill::testing
