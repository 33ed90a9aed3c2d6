#pragma once

#include <optional>
#include <string>

// What the launcher says about this process, known before MPI starts.
namespace codistill {

/// This process's rank, or 0 where it runs alone.
int launched_rank();

/// Whether `mpirun`, `srun` or the like started this process.
bool was_launched();

/// Why the ranks that were asked for will not become one job. Give the size of MPI's world once it is known.
std::optional<std::string> launch_problem(std::optional<int> world_size = std::nullopt);

}  // namespace codistill
