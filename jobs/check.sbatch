#!/bin/bash
# Checks the nodes, the network and the storage. Ask for the same resources as the training job will.
#
#   sbatch [SLURM OPTIONS] jobs/check.sbatch [--dir DIR] [CHECK OPTIONS]
#
# CODISTILL names the executable, if it is neither build/bin/codistill nor on PATH. SLURM_MPI_TYPE names
# the MPI plugin, if it is not pmix. See docs/slurm.md.
#SBATCH --job-name=codistill-check
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --time=00:10:00
#SBATCH --output=codistill-check-%j.log
set -u
program=${CODISTILL:-$(PATH=build/bin:$PATH command -v codistill || echo codistill)}

# From Slurm 22.05 on, srun no longer inherits --cpus-per-task. The wait ends a step that has lost a rank.
exec srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=0 --wait=10 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  "$program" check "$@"
