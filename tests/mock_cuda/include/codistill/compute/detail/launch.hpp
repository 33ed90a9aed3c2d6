#pragma once

#include "codistill/core/backend.hpp"
#include "codistill/core/kokkos.hpp"
#include "kernels.hpp"

// Takes the place of the library's header. The kernels get their GPU shapes, and run late on the host.
namespace codistill::detail {

constexpr bool kDeviceIsHost = false;
constexpr int kMostTeamThreads = 512;
using mock::ThreadTeam;

// Backwards, since a GPU promises no order.
template <class Body>
void launch(const char* label, Index count, const Body& body) {
  if (count == 0) return;
  mock::launch_kernel(label, [count, body] {
    for (Index i = count - 1; i >= 0; --i) body(i);
  });
  backend::check_launch(label);
}

template <class T, class Body>
void launch_sum(const char* label, Index count, T* total, const Body& body) {
  mock::launch_kernel(label, [count, total, body] {
    T sum = 0;
    for (Index i = count - 1; i >= 0; --i) body(i, sum);
    *total = sum;
  });
  backend::check_launch(label);
}

template <class Body>
void launch_teams(const char* label, Index teams, int threads, int shared_bytes, const Body& body) {
  if (teams == 0) return;
  mock::launch_kernel(label,
                      [=] { ThreadTeam::run_all(static_cast<int>(teams), threads, shared_bytes, body); });
  backend::check_launch(label);
}

}  // namespace codistill::detail
