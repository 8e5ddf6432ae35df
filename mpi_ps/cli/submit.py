import argparse
from pathlib import Path

from mpi_ps.cli.options import add_config, add_sweep, positive
from mpi_ps.cluster.mpi import launcher
from mpi_ps.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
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


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.base.raw_config import RawConfig
    from mpi_ps.cluster.slurm.batch_script import BatchJob
    from mpi_ps.cluster.slurm.scheduler import submit
    from mpi_ps.kinds import kind_for
    from mpi_ps.workflows.sweeps import combinations, task_folder

    sweep = combinations(arguments.sweep)
    for task, settings in enumerate(sweep or [[]]):  # Refused now, not after hours in the queue.
        kind = kind_for(RawConfig(arguments.config, arguments.set + settings))
        config, folder = kind.config, Path(kind.config.run.dir)
        if not any(option.startswith("--dependency") for option in arguments.sbatch):  # Else a job may yet write it.
            kind.require_inputs(task_folder(folder, task) if sweep else folder)
    program = ["mpi-ps"] if arguments.container else launcher.this_program()
    run_dir = Path(config.run.dir).absolute()
    script = BatchJob(
        train=[*program, "train", str(arguments.config.absolute()), *(f"--set={value}" for value in arguments.set)],
        run_dir=str(run_dir),
        name=arguments.name or run_dir.name,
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
        print(f"Submitted batch job {submit(script, run_dir)}")
