"""Writes the Slurm script that trains a run to its end, over as many wall-time limits as that takes."""

import re
import shlex
from dataclasses import dataclass, field

from mpi_ps.cluster.slurm.scheduler import parse_time
from mpi_ps.errors import ConfigError

_BODY = """
# Launchers differ in the signals that they pass on, so this shell asks for a stop through the run folder.
mkdir -p -- "$run_dir" && rm -f -- "$run_dir/stop"
trap 'touch -- "$run_dir/stop"' USR1 USR2 TERM
saved() {{ cat -- "$run_dir/last-checkpoint" 2>/dev/null; }}
before=$(saved)

{launch} \\
    "${{train[@]}}" "--set=run.dir=$run_dir" &
job=$!
wait "$job"; code=$?
while kill -0 "$job" 2>/dev/null; do wait "$job"; code=$?; done # A trapped signal ends a wait early.

case $code in 0 | 2 | 65 | 74 | 75) ;; *) code=70 ;; esac # A killed rank gives the launcher's own code.

# The run folder, not the exit code, tells a stop from a failure: not every launcher passes 75 on.
if [ "$code" -eq 0 ] || ! grep -qs '"state": "stopped"' -- "$run_dir/status.json"; then
    exit "$code"
fi
me=${{SLURM_ARRAY_JOB_ID:+${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID}}
me=${{me:-$SLURM_JOB_ID}}
if [ "$(saved)" = "$before" ]; then
    echo "mpi-ps: not requeued, as this job saved no progress" >&2
    exit "$code"
elif [ "${{SLURM_RESTART_COUNT:-0}}" -ge {max_requeues} ]; then
    echo "mpi-ps: not requeued, as it has been {max_requeues} times; submit it again to go on" >&2
elif [ "$(squeue --noheader --jobs "$me" --format %T)" != RUNNING ]; then
    echo "mpi-ps: not requeued, as the job was cancelled or pre-empted" >&2
else
    echo "mpi-ps: saved at step $(saved); requeueing $me" >&2
    scontrol requeue "$me"
fi
exit 75
"""


@dataclass
class BatchJob:
    train: list[str]  # The command, without its run.dir.
    run_dir: str
    name: str = "mpi-ps"
    nodes: int = 1
    ranks_per_node: int = 1
    cpus_per_rank: int = 1
    time: str = "1:00:00"
    mpirun: list[str] | None = None  # Its path and options; without it, srun.
    mpi: str | None = None  # srun's --mpi.
    container: str | None = None
    sweep: list[list[str]] = field(default_factory=list)  # The key=value settings of each task of an array.
    options: list[str] = field(default_factory=list)
    max_requeues: int = 200

    def _task_count(self) -> list[str]:
        """mpirun is given SLURM_NTASKS, which Slurm 23.02.0 to 23.02.4 sets only for a job that has --ntasks."""
        names = {option.partition("=")[0] for option in self.options}
        if not self.mpirun or "--ntasks" in names:
            return []
        if names & {"--nodes", "--ntasks-per-node"}:
            raise ConfigError(
                "--launcher mpirun needs the number of ranks; give the job's size as --nodes and --ranks-per-node, "
                "or add --sbatch=--ntasks=N"
            )
        return [f"--ntasks={self.nodes * self.ranks_per_node}"]

    def _directives(self) -> list[str]:
        try:
            if not re.fullmatch(r"(\d+-)?\d+(:\d+)*", self.time) or not (seconds := int(parse_time(self.time))):
                raise ValueError
        except ValueError:
            raise ConfigError(f"--time {self.time!r}: write it as Slurm does, such as 90, 4:00:00 or 2-00:00") from None
        for option in self.options:
            if not re.fullmatch(r"--[a-z][a-z-]*(=[^\s'\"\\#]+)?", option):
                raise ConfigError(f"sbatch option {option!r}: write it as --name=value, with no spaces or quotes")
        return [
            f"--job-name={re.sub(r'[^A-Za-z0-9_.-]', '_', self.name)}",
            f"--nodes={self.nodes}",
            *self._task_count(),
            f"--ntasks-per-node={self.ranks_per_node}",
            f"--cpus-per-task={self.cpus_per_rank}",
            f"--time={self.time}",
            *([f"--array=0-{len(self.sweep) - 1}"] if self.sweep else []),
            f"--output=%x-{'%A_%a' if self.sweep else '%j'}.out",
            "--open-mode=append",
            "--requeue",
            # Slurm may send it a minute early. A short job relies on its own clock instead.
            *(["--signal=B:USR1@120"] if seconds >= 600 else []),
            *self.options,
        ]

    def script(self) -> str:
        lines = ["#!/bin/bash", *(f"#SBATCH {directive}" for directive in self._directives()), ""]
        inside = ["apptainer", "exec", self.container] if self.container else []
        lines += [f"run_dir={shlex.quote(self.run_dir)}", f"train=({shlex.join(inside + self.train)})"]
        if self.sweep:
            count, settings = len(self.sweep[0]), (f"--set={setting}" for task in self.sweep for setting in task)
            lines += [
                f"sweep=({shlex.join(settings)})",
                f'train+=("${{sweep[@]:{count} * SLURM_ARRAY_TASK_ID:{count}}}")',
                "run_dir+=/task-$SLURM_ARRAY_TASK_ID",
            ]
        if self.mpirun:
            launch = f'{shlex.join(self.mpirun)} -n "$SLURM_NTASKS"'
        else:  # Some Slurm versions do not pass sbatch's --cpus-per-task on.
            launch = 'srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}"'
            launch += f" --mpi={shlex.quote(self.mpi)}" if self.mpi else ""
        return "\n".join(lines) + "\n" + _BODY.format(launch=launch, max_requeues=self.max_requeues)
