#pragma once

#include <fmt/core.h>

#include <optional>
#include <string>
#include <vector>

#include "codistill/core/text.hpp"

namespace codistill {

/// Takes the number of cores that each rank may use, or 0 for a rank without a GPU.
inline std::optional<std::string> gpu_binding_warning(const std::vector<Index>& cores) {
  std::vector<int> bound;
  for (int rank = 0; rank < std::ssize(cores); ++rank) {
    if (cores[rank] == 1) bound.push_back(rank);
  }
  if (bound.empty() || cores.size() == 1) return std::nullopt;
  return fmt::format(
      "{} can use only one core, which the threads of NCCL and MPI then share with the one that launches "
      "kernels. Pass --bind-to none to mpirun, or ask Slurm for --cpus-per-task=4.",
      format_ranks(bound));
}

}  // namespace codistill
