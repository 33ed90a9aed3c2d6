#pragma once

#include <Kokkos_Core.hpp>

#include "codistill/comm/job.hpp"

// Called on ranks 0 and 1. Both get [[8, 10, 12], [14, 16, 18]].
inline Kokkos::View<float**> sum_after_a_restart(codistill::Job& job) {
  const codistill::Group pair = job.make_group("pair", {0, 1});
  Kokkos::View<float**> values("values", 2, 3);
  const auto on_host = Kokkos::create_mirror_view(values);
  const float first = pair.rank() == 0 ? 7 : 1;
  for (int i = 0; i < 6; ++i) on_host(i / 3, i % 3) = first + static_cast<float>(i);
  Kokkos::deep_copy(values, on_host);

  pair.shutdown();  // Frees the communicator. An operation would now throw.
  pair.restart();

  codistill::Request sum = pair.start_all_reduce(values);
  // Other work can go here.
  sum.wait();
  return values;
}
