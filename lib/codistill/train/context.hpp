#pragma once

#include "codistill/comm/topology.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/worker_thread.hpp"
#include "codistill/train/options/options.hpp"

namespace codistill {

/// What every part of a run may use.
struct Context {
  Job& job;
  const JobDevice& device;
  TrainOptions options;
  Topology topology;
  Console console;
  WorkerThread& io;  ///< Makes every HDF5 call.

  bool is_evaluator() const { return topology.role_of(job.rank()).kind == Role::evaluator; }
};

/// Team t draws from seed + 12345·t.
constexpr std::uint64_t seed_for_team(Index seed, int team) {
  return static_cast<std::uint64_t>(seed) + std::uint64_t{12345} * team;
}

}  // namespace codistill
