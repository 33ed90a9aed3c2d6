#include <Kokkos_Core.hpp>
#include <codistill/comm/job_device.hpp>
#include <codistill/comm/topology.hpp>
#include <cstdio>

int main() {
  codistill::Job job;
  const codistill::JobDevice device(job);  // Starts Kokkos.
  const codistill::TeamGroups groups(job, codistill::Topology(job.size(), /*teams=*/2));

  const Kokkos::View<float*> values("values", 1000);
  Kokkos::deep_copy(values, static_cast<float>(job.rank()));
  groups.team.all_reduce(values);

  const auto sums = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), values);
  if (groups.team.rank() == 0) std::printf("team %d: %g\n", groups.index, sums(999));
}
