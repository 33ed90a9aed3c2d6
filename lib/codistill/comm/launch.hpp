#pragma once

#include <optional>
#include <string>

// What the launcher says about this process, known before MPI starts.
namespace codistill {

/// This process's rank, or 0 where it runs alone.
int launched_rank();
int launched_size();

/// Whether `mpirun`, `srun` or the like started this process as a rank. A command that merely runs inside a
/// task of `srun` is none.
bool was_launched();
bool was_launched_by_mpirun();

/// Sets the variables with which Open MPI starts a process that was not launched, so that it looks for no
/// launcher, daemon or network.
void prepare_to_run_alone();

/// Call it between a long result and an error. The `mpirun` of Open MPI 5 reads in pieces, and passes half a
/// line of stdout on to stderr if stderr is written meanwhile.
void let_launcher_catch_up();

/// Why the ranks that were asked for will not become one job. Give the size of MPI's world once it is known.
std::optional<std::string> launch_problem(std::optional<int> world_size = std::nullopt);

}  // namespace codistill
