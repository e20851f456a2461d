#!/usr/bin/env bash
# Encodes a dataset as a Slurm job array. The parts need no coordinator, only the same store.
#
#   sbatch examples/encode.sbatch kinetics700 /data/kinetics700 /shared/codes.zarr
#
# `vcodes info` lists any part that never finished. Submit the whole array again to redo it: the
# finished parts end at once.
#SBATCH --job-name=vcodes-encode
#SBATCH --array=0-15
#SBATCH --cpus-per-task=16
#SBATCH --gpus=1
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

dataset=$1 root=$2 store=$3
shift 3
vcodes encode --dataset "$dataset" --root "$root" --store "$store" \
    --part "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" --workers "$SLURM_CPUS_PER_TASK" "$@"
