#include "codistill/comm/launch.hpp"

#include <fmt/core.h>

#include <array>
#include <thread>

#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

struct Launch {
  std::string launcher;
  int rank;
  int size;
};

std::optional<Launch> find_launch() {
  // `mpirun` comes first: under Slurm its ranks inherit the variables of the `srun` that started its daemons.
  constexpr std::array<std::array<const char*, 3>, 3> kLaunchers{{
      {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"mpiexec", "PMI_RANK", "PMI_SIZE"},
      {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
  }};
  for (const auto& [launcher, rank_variable, size_variable] : kLaunchers) {
    const auto rank = parse_number<int>(environment(rank_variable).value_or(""));
    const auto size = parse_number<int>(environment(size_variable).value_or(""));
    if (rank && size) return Launch{launcher, *rank, *size};
  }
  return std::nullopt;
}

}  // namespace

int launched_rank() { return find_launch().value_or(Launch{}).rank; }

bool was_launched() { return find_launch().has_value(); }

void let_launcher_catch_up() {
  if (environment("PRTE_LAUNCHED")) std::this_thread::sleep_for(std::chrono::milliseconds(300));
}

std::optional<std::string> launch_problem(std::optional<int> world_size) {
  const auto launch = find_launch();
  if (!launch || launch->size == 1) return std::nullopt;
  // Without PMIx, Open MPI would not return from its start-up, so this case cannot wait for the world's size.
  const bool srun_without_pmix = launch->launcher == "srun" && !environment("PMIX_RANK");
  if (!srun_without_pmix && world_size != 1) return std::nullopt;
  return fmt::format("{0} started {1} ranks, but as {1} separate jobs of one rank each. {2}",
                     launch->launcher, launch->size,
                     environment("SLURM_STEP_NUM_TASKS") && launch->launcher != "mpirun"
                         ? "Start them with `srun --mpi=pmix`."
                         : "Use the mpirun of the Open MPI that codistill was built with.");
}

}  // namespace codistill
