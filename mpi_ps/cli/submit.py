import argparse
import shlex
import sys
from pathlib import Path

from mpi_ps.cli.options import add_overrides, add_sweep, positive
from mpi_ps.cluster.mpi import launcher
from mpi_ps.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a TOML file, or your own .py script")
    add_overrides(parser)
    parser.add_argument("--args", type=shlex.split, default=[], help="for a script, such as --args='--lr 0.1'")
    parser.add_argument("-N", "--nodes", type=positive, default=1, help="(%(default)s)")
    parser.add_argument("--ranks-per-node", type=positive, default=1, help="one for each core is best (%(default)s)")
    parser.add_argument("--cpus-per-rank", type=positive, default=1, help="(%(default)s)")
    parser.add_argument("-t", "--time", default="1:00:00", help="the wall-time limit of each job (%(default)s)")
    parser.add_argument("-J", "--name", help="the job's name (default: the run folder's)")
    parser.add_argument("--launcher", choices=["srun", "mpirun"], default="srun", help="(%(default)s)")
    parser.add_argument("--mpi", help="srun's --mpi (default: pmi2 for MPICH and a container, pmix for Open MPI)")
    parser.add_argument("--container", type=Path, metavar="IMAGE", help="an Apptainer image that has mpi-ps")
    add_sweep(parser, "an array with a task for each value")
    parser.add_argument(
        "--sbatch", action="append", default=[], metavar="OPTION", help="such as --sbatch=--account=lab"
    )
    parser.add_argument("--max-requeues", type=positive, default=200, help="(%(default)s)")
    parser.add_argument("--dry-run", action="store_true", help="print the script instead of submitting it")


def _mpirun(arguments: argparse.Namespace) -> list[str]:
    program, open_mpi = launcher.mpiexec()
    if open_mpi and arguments.container:
        raise ConfigError("Open MPI's mpirun cannot start the image's MPICH; leave out --launcher mpirun")
    # Open MPI would bind each rank to one of its cores.
    return [program, *(["--bind-to", "none"] if open_mpi and arguments.cpus_per_rank > 1 else [])]


def _config_command(arguments: argparse.Namespace, sweep: list[list[str]]) -> tuple[list[str], Path]:
    """The command, and its run folder."""
    from mpi_ps.base.raw_config import RawConfig
    from mpi_ps.kinds import kind_for
    from mpi_ps.workflows.sweeps import task_folder

    if arguments.args:
        raise ConfigError("--args is for a script; change a config with --set")
    for task, settings in enumerate(sweep or [[]]):  # Refused now, not after hours in the queue.
        kind = kind_for(RawConfig(arguments.config, arguments.set + settings))
        folder = Path(kind.config.run.dir)
        if not any(option.startswith("--dependency") for option in arguments.sbatch):  # Else a job may yet write it.
            kind.require_inputs(task_folder(folder, task) if sweep else folder)
    program = ["mpi-ps"] if arguments.container else launcher.this_program()
    overrides = [f"--set={value}" for value in arguments.set]
    return [*program, "train", str(arguments.config.absolute()), *overrides], folder.absolute()


def _script_command(arguments: argparse.Namespace) -> list[str]:
    script = arguments.config
    if arguments.set or arguments.sweep:
        raise ConfigError("--set and --sweep are for a config; give a script its own options with --args")
    try:
        compile(script.read_bytes(), script, "exec")
    except SyntaxError as error:
        raise ConfigError(f"{script}:{error.lineno}: {error.msg}; correct the script") from None
    return ["python" if arguments.container else sys.executable, str(script.absolute()), *arguments.args]


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.cluster.slurm.batch_script import BatchJob
    from mpi_ps.cluster.slurm.scheduler import submit
    from mpi_ps.workflows.sweeps import combinations

    sweep = combinations(arguments.sweep)
    run_dir = None
    if arguments.config.suffix == ".py":
        command = _script_command(arguments)
    else:
        command, run_dir = _config_command(arguments, sweep)
    script = BatchJob(
        train=command,
        run_dir=str(run_dir) if run_dir else None,
        name=arguments.name or (run_dir.name if run_dir else arguments.config.stem),
        nodes=arguments.nodes,
        ranks_per_node=arguments.ranks_per_node,
        cpus_per_rank=arguments.cpus_per_rank,
        time=arguments.time,
        mpirun=_mpirun(arguments) if arguments.launcher == "mpirun" else None,
        mpi=arguments.mpi or ("pmi2" if arguments.container else launcher.srun_plugin()),
        container=str(arguments.container.absolute()) if arguments.container else None,
        sweep=sweep,
        options=arguments.sbatch,
        max_requeues=arguments.max_requeues,
    ).script()
    if arguments.dry_run:
        print(script, end="")
    else:
        path = run_dir / "job.sbatch" if run_dir else Path(f"{arguments.config.stem}.job.sbatch")
        print(f"Submitted batch job {submit(script, path)}")
