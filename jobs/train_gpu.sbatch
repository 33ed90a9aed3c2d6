#!/bin/bash
# Trains on GPU nodes, one rank on each GPU, and requeues itself until the run has finished.
#
#   sbatch [SLURM OPTIONS] jobs/train_gpu.sbatch --data PATH --out DIR [TRAIN OPTIONS]
#
# In a job array, %a in these options is the task's index, as in --out runs/%a --seed %a.
# CODISTILL names the executable, if it is neither build-cuda/bin/codistill nor on PATH. SLURM_MPI_TYPE names
# the MPI plugin, if it is not pmix. See docs/slurm.md.
#SBATCH --job-name=codistill
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=codistill-%j.log
set -u
program=${CODISTILL:-$(PATH=build-cuda/bin:$PATH command -v codistill || echo codistill)}

job=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
  # One task's SLURM_JOB_ID is the array's own, and requeueing that would restart every task.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  set -- "${@//%a/$SLURM_ARRAY_TASK_ID}"
fi

# From Slurm 22.05 on, srun no longer inherits --cpus-per-task. And a site's KillOnBadExit would turn 75 into 137.
srun --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  "$program" train "$@"
code=$?

# 75: stopped early, with a checkpoint. A job that was cancelled saves too, but must stay cancelled.
if ((code == 75)) && [[ $(scontrol show job "$job") == *JobState=RUNNING* ]]; then
  echo "Requeueing job $job."
  scontrol requeue "$job"
fi
exit "$code"
