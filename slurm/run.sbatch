#!/usr/bin/env bash
# One experiment as one job:  sbatch slurm/run.sbatch FILE [KEY=VALUE ...] [--out DIR]
# Submit it from the checkout. A requeued or resubmitted job resumes from the journal.
#SBATCH --job-name=sotlab
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
exec .venv/bin/sotlab run "$@"
