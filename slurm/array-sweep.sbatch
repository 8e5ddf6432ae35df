#!/bin/bash
#SBATCH --job-name=mpi-ps
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=16
#SBATCH --cpus-per-task=1
#SBATCH --time=4:00:00
#SBATCH --array=0-2
#SBATCH --output=%x-%A_%a.out
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120

run_dir=runs/sweep
train=(mpi-ps train line.toml)
sweep=(--set=model.dim=64 --set=model.dim=128 --set=model.dim=256)
train+=("${sweep[@]:1 * SLURM_ARRAY_TASK_ID:1}")
run_dir+=/task-$SLURM_ARRAY_TASK_ID

# Launchers differ in the signals that they pass on, so this shell asks for a stop through the run folder.
mkdir -p -- "$run_dir" && rm -f -- "$run_dir/stop"
trap 'touch -- "$run_dir/stop"' USR1 USR2 TERM
saved() { cat -- "$run_dir/last-checkpoint" 2>/dev/null; }
before=$(saved)

srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --mpi=pmi2 \
    "${train[@]}" "--set=run.dir=$run_dir" &
job=$!
wait "$job"; code=$?
while kill -0 "$job" 2>/dev/null; do wait "$job"; code=$?; done # A trapped signal ends a wait early.

case $code in 0 | 2 | 65 | 74 | 75) ;; *) code=70 ;; esac # A killed rank gives the launcher's own code.

# The run folder, not the exit code, tells a stop from a failure: not every launcher passes 75 on.
if [ "$code" -eq 0 ] || ! grep -qs '"state": "stopped"' -- "$run_dir/status.json"; then
    exit "$code"
fi
me=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
me=${me:-$SLURM_JOB_ID}
state() { # A busy controller may not answer at once.
    for _ in 1 2 3 4 5; do squeue --noheader --jobs "$me" --format %T && return; sleep 2; done
}
if [ "$(saved)" = "$before" ]; then
    echo "mpi-ps: not requeued, as this job saved no progress" >&2
    exit "$code"
elif [ "${SLURM_RESTART_COUNT:-0}" -ge 200 ]; then
    echo "mpi-ps: not requeued, as it has been 200 times; submit it again to go on" >&2
elif [ "$(state)" != RUNNING ]; then
    echo "mpi-ps: not requeued, as the job was cancelled or pre-empted" >&2
else
    echo "mpi-ps: saved at step $(saved); requeueing $me" >&2
    for _ in 1 2 3; do
        if scontrol requeue "$me" || [ "$(state)" != RUNNING ]; then break; fi
    done
fi
exit 75
