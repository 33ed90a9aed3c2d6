#include "codistill/comm/launch.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <thread>

#include "codistill/comm/detail/slurm_step.hpp"
#include "codistill/core/console.hpp"
#include "codistill/core/system.hpp"
#include "codistill/core/text.hpp"

namespace codistill {
namespace {

struct Launch {
  std::string launcher;  ///< Empty for a process that runs alone.
  int rank = 0;
  int size = 1;
};

Launch launch_in_environment() {
  // `mpirun` comes first: under Slurm its ranks inherit the variables of the `srun` that started its daemons.
  constexpr std::array<std::array<const char*, 3>, 3> kLaunchers{{
      {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"mpiexec", "PMI_RANK", "PMI_SIZE"},
      {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
  }};
  for (const auto& [launcher, rank_variable, size_variable] : kLaunchers) {
    const auto rank = parse_number<int>(environment(rank_variable).value_or(""));
    const auto size = parse_number<int>(environment(size_variable).value_or(""));
    if (rank && size) return {launcher, *rank, *size};
  }
  return {};
}

bool is_by_srun(const Launch& launch) {
  return launch.launcher != "mpirun" && environment("SLURM_STEP_NUM_TASKS");
}

/// Every command inside a task inherits the variables that make the task a rank.
Launch find_launch() {
  Launch launch = launch_in_environment();
  if (!is_by_srun(launch)) return launch;
  // One task needs no PMIx, which would serve only the first of several commands in it.
  if (launch.size == 1) return {};
  const bool has_pmix = environment("PMIX_RANK").has_value();
  if (launch.launcher != "srun") return launch;
  const bool is_alone =
      detail::was_typed_in_step() || (!has_pmix && !detail::is_likely_every_task(launch.size));
  return is_alone ? Launch() : launch;
}

/// With these variables, Open MPI would ask Slurm for the other ranks, and abort or wait.
void leave_slurm_step() {
  if (!environment("PMIX_RANK") && !detail::was_typed_in_step())
    Console(true).info(
        "srun gave no PMIx, so this is a job of one rank. Start several with `srun --mpi=pmix`.");
  std::vector<std::string> names{"SLURM_STEP_ID", "SLURM_STEPID", "PMIX_NAMESPACE", "PMIX_RANK"};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string name = split(*variable, '=').front();
    if (name.starts_with("PMI_") || name.starts_with("PMIX_SERVER_")) names.push_back(name);
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

const Launch& this_launch() {
  static const Launch launch = find_launch();
  return launch;
}

}  // namespace

int launched_rank() { return this_launch().rank; }

int launched_size() { return this_launch().size; }

bool was_launched_by_mpirun() { return this_launch().launcher == "mpirun"; }

bool was_launched() { return !this_launch().launcher.empty(); }

void prepare_to_run_alone() {
  if (is_by_srun(launch_in_environment())) leave_slurm_step();
  // The user's own settings win.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self", 0);
  // All such processes would share one session folder, and one that ends removes it under one that starts.
  setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
}

void let_launcher_catch_up() {
  if (environment("PRTE_LAUNCHED")) std::this_thread::sleep_for(std::chrono::milliseconds(300));
}

std::optional<std::string> launch_problem(std::optional<int> world_size) {
  const Launch& launch = this_launch();
  if (launch.size == 1) return std::nullopt;
  // Without PMIx, Open MPI would not return from its start-up, so this case cannot wait for the world's size.
  const bool srun_without_pmix = launch.launcher == "srun" && !environment("PMIX_RANK");
  if (!srun_without_pmix && world_size != 1) return std::nullopt;
  return fmt::format("{0} started {1} ranks, but as {1} separate jobs of one rank each. {2}", launch.launcher,
                     launch.size,
                     is_by_srun(launch) ? "Start them with `srun --mpi=pmix`."
                                        : "Use the mpirun of the Open MPI that codistill was built with.");
}

}  // namespace codistill
