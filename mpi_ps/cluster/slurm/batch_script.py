"""Writes the Slurm script that trains a run, and requeues itself until the run is finished."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field

from mpi_ps.cluster.slurm.scheduler import parse_time
from mpi_ps.errors import ConfigError

SIGNAL_LEAD_SECONDS = 120  # Slurm is asked for a signal this long before the time limit.
# Slurm may send that signal a minute early. So a shorter job relies on its clock instead.
MIN_SIGNALLED_JOB_SECONDS = 600
# A user's script names its run folder itself. Its job puts a link to that at the path in this variable.
RUN_LINK_VARIABLE = "MPI_PS_RUN_LINK"

_BODY = """
# Launchers differ in the signals that they pass on, so this shell asks for a stop through the run folder.
{make_folder}rm -f -- "$run_dir/stop"
trap 'touch -- "$run_dir/stop"' USR1 USR2 TERM
saved() {{ cat -- "$run_dir/last-checkpoint" 2>/dev/null; }}
before=$(saved)

{launch} \\
    "${{train[@]}}"{run_dir_option} &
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
state() {{ # A busy controller may not answer at once.
    for _ in 1 2 3 4 5; do squeue --noheader --jobs "$me" --format %T && return; sleep 2; done
}}
if [ "$(saved)" = "$before" ]; then
    echo "mpi-ps: not requeued, as this job saved no progress" >&2
    exit "$code"
elif [ "${{SLURM_RESTART_COUNT:-0}}" -ge {max_requeues} ]; then
    echo "mpi-ps: not requeued, as it has been {max_requeues} times; submit it again to go on" >&2
elif [ "$(state)" != RUNNING ]; then
    echo "mpi-ps: not requeued, as the job was cancelled or pre-empted" >&2
else
    echo "mpi-ps: saved at step $(saved); requeueing $me" >&2
    for _ in 1 2 3; do
        if scontrol requeue "$me" || [ "$(state)" != RUNNING ]; then break; fi
    done
fi
exit 75
"""


@dataclass
class BatchJob:
    train: list[str]  # The command, without its run.dir.
    run_dir: str | None  # None for a user's script.
    name: str = "mpi-ps"
    nodes: int = 1
    ranks_per_node: int = 1
    cpus_per_rank: int = 1
    time: str = "1:00:00"
    mpirun: list[str] | None = None  # Its path and options. Without them, srun starts the ranks.
    mpi: str | None = None  # srun's --mpi.
    container: str | None = None
    # For a job array, the key=value settings of each task.
    sweep: list[list[str]] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # More options for sbatch.
    max_requeues: int = 200

    def script(self) -> str:
        lines = ["#!/bin/bash"]
        lines += [f"#SBATCH {directive}" for directive in self._directives()]
        lines.append("")
        lines += self._variables()
        body = _BODY.format(
            make_folder='mkdir -p -- "$run_dir" && ' if self.run_dir else "",
            launch=self._launch_command(),
            run_dir_option=' "--set=run.dir=$run_dir"' if self.run_dir else "",
            max_requeues=self.max_requeues,
        )
        return "\n".join(lines) + "\n" + body

    def _directives(self) -> list[str]:
        """The options for sbatch. The user's come last, so that they override ours."""
        limit_seconds = self._time_limit_seconds()
        self._check_options()
        job_name = re.sub(r"[^A-Za-z0-9_.-]", "_", self.name)
        directives = [f"--job-name={job_name}", f"--nodes={self.nodes}"]
        if self._needs_task_count():
            directives.append(f"--ntasks={self.nodes * self.ranks_per_node}")
        directives.append(f"--ntasks-per-node={self.ranks_per_node}")
        directives.append(f"--cpus-per-task={self.cpus_per_rank}")
        directives.append(f"--time={self.time}")
        if self.sweep:
            directives.append(f"--array=0-{len(self.sweep) - 1}")
            directives.append("--output=%x-%A_%a.out")
        else:
            directives.append("--output=%x-%j.out")
        directives.append("--open-mode=append")
        directives.append("--requeue")
        if limit_seconds >= MIN_SIGNALLED_JOB_SECONDS:
            directives.append(f"--signal=B:USR1@{SIGNAL_LEAD_SECONDS}")
        return directives + self.options

    def _time_limit_seconds(self) -> float:
        if re.fullmatch(r"(\d+-)?\d+(:\d+)*", self.time):
            with suppress(ValueError):
                seconds = parse_time(self.time)
                if seconds > 0:
                    return seconds
        raise ConfigError(f"--time {self.time!r}: write it as Slurm does, such as 90, 4:00:00 or 2-00:00")

    def _check_options(self) -> None:
        for option in self.options:
            if not re.fullmatch(r"--[a-z][a-z-]*(=[^\s'\"\\#]+)?", option):
                raise ConfigError(f"sbatch option {option!r}: write it as --name=value, with no spaces or quotes")

    def _needs_task_count(self) -> bool:
        """Whether we must add --ntasks.

        mpirun is given SLURM_NTASKS, and Slurm 23.02.0 to 23.02.4 set that only with --ntasks.
        """
        option_names = {option.partition("=")[0] for option in self.options}
        if not self.mpirun or "--ntasks" in option_names:
            return False
        if option_names & {"--nodes", "--ntasks-per-node"}:
            raise ConfigError(
                "--launcher mpirun needs the number of ranks; give the job's size as --nodes and --ranks-per-node, "
                "or add --sbatch=--ntasks=N"
            )
        return True

    def _variables(self) -> list[str]:
        """The lines of shell that set `run_dir` and `train`."""
        command = self.train
        if self.container:
            command = ["apptainer", "exec", self.container, *command]
        if self.run_dir:
            lines = [f"run_dir={shlex.quote(self.run_dir)}"]
        else:
            lines = ['run_dir="$PWD/$SLURM_JOB_NAME-$SLURM_JOB_ID.run"', f'export {RUN_LINK_VARIABLE}="$run_dir"']
        lines.append(f"train=({shlex.join(command)})")
        if self.sweep:
            # One shell array holds the settings of all tasks, and each task takes its slice.
            settings = [f"--set={setting}" for task in self.sweep for setting in task]
            per_task = len(self.sweep[0])
            lines.append(f"sweep=({shlex.join(settings)})")
            lines.append(f'train+=("${{sweep[@]:{per_task} * SLURM_ARRAY_TASK_ID:{per_task}}}")')
            lines.append("run_dir+=/task-$SLURM_ARRAY_TASK_ID")
        return lines

    def _launch_command(self) -> str:
        if self.mpirun:
            return f'{shlex.join(self.mpirun)} -n "$SLURM_NTASKS"'
        # Some Slurm versions do not pass sbatch's --cpus-per-task on to srun.
        command = 'srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}"'
        if self.mpi:
            command += f" --mpi={shlex.quote(self.mpi)}"
        return command
