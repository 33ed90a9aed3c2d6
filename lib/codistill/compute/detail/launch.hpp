#pragma once

#include "codistill/core/backend.hpp"
#include "codistill/core/kokkos.hpp"

// The only calls that hand a kernel to Kokkos. On a GPU none of them waits. tests/mock_cuda has a header of
// the same name, with which the kernels take their GPU shapes and run on the host.
namespace codistill::detail {

constexpr bool kDeviceIsHost = Kokkos::SpaceAccessibility<Kokkos::HostSpace, MemorySpace>::accessible;

/// The compiler keeps each kernel's registers few enough for a thread team (a CUDA block) of this size.
/// Unless it is told that one team is enough, it spills some to fit more.
constexpr int kMostTeamThreads = 512;
using TeamPolicy = Kokkos::TeamPolicy<ExecutionSpace, Kokkos::LaunchBounds<kMostTeamThreads, 1>>;
using ThreadTeam = TeamPolicy::member_type;
using RangePolicy = Kokkos::RangePolicy<ExecutionSpace, Kokkos::IndexType<Index>>;

/// Without this hint, Kokkos passes a large kernel through constant memory, and waits for the one before.
template <class Policy>
auto as_kernel_argument(const Policy& policy) {
  return Kokkos::Experimental::require(policy, Kokkos::Experimental::WorkItemProperty::HintLightWeight);
}

/// body(i) for i in [0, count), one thread each.
template <class Body>
void launch(const char* label, Index count, const Body& body) {
  if (count > 0) Kokkos::parallel_for(label, as_kernel_argument(RangePolicy(0, count)), body);
  if constexpr (!kDeviceIsHost) backend::check_launch(label);
}

/// body(i, partial) for i in [0, count). The partial sums are added up in `total`, which is device memory.
template <class T, class Body>
void launch_sum(const char* label, Index count, T* total, const Body& body) {
  Kokkos::parallel_reduce(label, as_kernel_argument(RangePolicy(0, count)), body,
                          Kokkos::View<T, MemorySpace, Kokkos::MemoryTraits<Kokkos::Unmanaged>>(total));
  if constexpr (!kDeviceIsHost) backend::check_launch(label);
}

/// body(team) on every thread of each team. The body must work for fewer threads than it asks for.
template <class Body>
void launch_teams(const char* label, Index teams, int threads, int shared_bytes, const Body& body) {
  if (teams == 0) return;
  TeamPolicy policy(static_cast<int>(teams), std::min(threads, ExecutionSpace().concurrency()));
  policy.set_scratch_size(0, Kokkos::PerTeam(shared_bytes));
  Kokkos::parallel_for(label, as_kernel_argument(policy), body);
  if constexpr (!kDeviceIsHost) backend::check_launch(label);
}

}  // namespace codistill::detail
