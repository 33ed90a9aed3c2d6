#!/bin/bash
# Trains on CPU nodes, one rank on each core, and requeues itself until the run has finished.
#
#   sbatch [SLURM OPTIONS] jobs/train_cpu.sbatch --data PATH --out DIR [TRAIN OPTIONS]
#
# CODISTILL names the executable, if it is neither build/bin/codistill nor on PATH. See docs/slurm.md.
#SBATCH --job-name=codistill
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=codistill-%j.log
set -u
program=${CODISTILL:-$(PATH=build/bin:$PATH command -v codistill || echo codistill)}

# From Slurm 22.05 on, srun no longer inherits --cpus-per-task. And a site's KillOnBadExit would turn 75 into 137.
srun --mpi=pmix --kill-on-bad-exit=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  "$program" train "$@"
code=$?

# 75: stopped early, with a checkpoint. A job that was cancelled saves too, but must stay cancelled.
if ((code == 75)) && [[ $(scontrol show job "$SLURM_JOB_ID") == *JobState=RUNNING* ]]; then
  echo "Requeueing job $SLURM_JOB_ID."
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$code"
