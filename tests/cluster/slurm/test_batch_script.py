import pytest

from mpi_ps import ConfigError
from mpi_ps.cluster.slurm.batch_script import BatchJob


def task_counts(*options):
    job = BatchJob(["train"], "run", nodes=3, ranks_per_node=4, mpirun=["mpiexec"], options=list(options))
    return [line for line in job.script().splitlines() if "--ntasks=" in line]


def test_a_job_for_mpirun_states_its_number_of_tasks():
    assert task_counts() == ["#SBATCH --ntasks=12"]
    assert task_counts("--nodes=5", "--ntasks=20") == ["#SBATCH --ntasks=20"]
    with pytest.raises(ConfigError, match="needs the number of ranks"):
        task_counts("--nodes=5")
