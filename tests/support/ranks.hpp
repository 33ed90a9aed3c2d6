#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "codistill/comm/job.hpp"
#include "codistill/comm/sharing.hpp"

namespace codistill::testing {

/// What a test needs. With fewer ranks or GPUs it is skipped, and says so.
struct Needs {
  int ranks = 1;
  int gpus = 0;
};

Job& job();

/// Runs the body on every rank, in the job's pool, with a group of them all. When an assertion or an
/// exception ends it on one rank, the others are freed from the group. A body that hangs ends the job.
void on_all_ranks(Needs needs, const std::function<void(const Group&)>& body);
inline void on_all_ranks(const std::function<void(const Group&)>& body) { on_all_ranks({}, body); }

inline int head_count(const Group& group) { return reduced(group, 1, Reduction::sum); }

/// For main(): the job that the tests use, or null when they are over.
void use_job(Job* job);

}  // namespace codistill::testing
