"""Jobs on a real Slurm. Run these as:  scripts/test-cluster pytest tests/cluster/slurm"""

import json
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import ENVIRONMENT, ROOT, TIMEOUT, Run, assert_same_bits, cli, kill_tree, wait_for

pytestmark = pytest.mark.skipif(
    not os.environ.get("MPI_PS_TEST_CLUSTER"), reason="needs root and Slurm: run it under scripts/test-cluster"
)


def slurm(*command, check=True):
    return subprocess.run(
        [*map(str, command)], capture_output=True, text=True, timeout=60, check=check, env=ENVIRONMENT
    )


def job_field(job, name):
    return re.search(rf"\b{name}=(\S+)", slurm("scontrol", "show", "job", job).stdout)[1]


def submit(run, *options, **settings):
    return cli("submit", *run.words(**settings), "-N", 2, *options, cwd=run.dir.parent).out.split()[-1]


def training(run, after=0):
    return (
        (run.dir / "status.json").exists()
        and run.status()["state"] == "running"
        and run.status()["first_step"] >= after
    )


def has_ended(job):
    return job_field(job, "JobState") not in ("PENDING", "RUNNING", "COMPLETING")


def requeued(job):
    wait_for(lambda: has_ended(job) or job_field(job, "Restarts") != "0", 100)
    assert job_field(job, "Restarts") != "0"


def ended(job):
    wait_for(lambda: has_ended(job), 100)
    return job_field(job, "JobState")


def log_of(folder):
    return "".join(path.read_text() for path in folder.glob("*.out"))


@pytest.fixture(autouse=True)
def empty_queue(tmp_path):
    """It also prints what became of the jobs, which pytest shows if the test failed."""
    yield
    print(slurm("sinfo", "--Node", "--format=%N %T %E").stdout)
    print(slurm("squeue", "--states=all", "--format=%i %T %r %M").stdout)
    print(log_of(tmp_path))
    slurm("scancel", "--me")


@pytest.mark.parametrize(("launcher", "to"), [("srun", []), ("srun", ["--batch"]), ("mpirun", ["--batch"])], ids=str)
def test_a_signalled_job_requeues_and_ends_with_the_same_bits(line, tmp_path, launcher, to):
    line.dir = tmp_path / "a $(touch x) 'run'"
    line.settings["train__samples"] = 30_000_000
    job = submit(line, "--launcher", launcher)
    wait_for(lambda: training(line))
    slurm("scancel", "--signal=USR1", *to, job)
    requeued(job)
    assert ended(job) == "COMPLETED"
    log = log_of(tmp_path)
    assert log.index("starting") < log.index("requeueing") < log.index("resuming") < log.index("finished")
    assert "on 2 ranks" in log and "\x1b" not in log and "%|" not in log and not (tmp_path / "x").exists()
    line.fork("straight").train(2)
    assert_same_bits(line.arrays(), line.fork("straight").arrays())


def test_one_task_of_an_array_requeues_alone(line, tmp_path):
    job = submit(line, "--sweep", "model.dim=8,16", **line.endless)
    tasks = [type(line)("line", line.dir / f"task-{i}") for i in range(2)]
    wait_for(lambda: all(map(training, tasks)))
    slurm("scancel", "--signal=USR2", f"{job}_1")  # The last task's own id is the array's.
    requeued(f"{job}_1")
    wait_for(lambda: training(tasks[1], after=1))
    assert (job_field(f"{job}_0", "Restarts"), job_field(f"{job}_0", "JobState")) == ("0", "RUNNING")
    assert tasks[1].arrays()["vertex"].shape[1] == 16
    assert "starting" in next(tmp_path.glob(f"*-{job}_1.out")).read_text()


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_scancel_does_not_requeue(line, launcher):
    job = submit(line, "--launcher", launcher, **line.endless)
    wait_for(lambda: training(line))
    slurm("scancel", job)
    assert (ended(job), job_field(job, "Restarts")) == ("CANCELLED", "0")
    assert launcher == "mpirun" or line.checkpoints()


def test_a_job_that_makes_no_progress_is_not_requeued(line, tmp_path):
    line.train(code=75, run__stop_at_step=5)
    job = submit(line, model__dim=7)
    assert (ended(job), job_field(job, "Restarts"), job_field(job, "ExitCode")) == ("FAILED", "0", "2:0")
    assert "not requeued" in log_of(tmp_path)


@pytest.mark.parametrize(("command", "last_word"), [("squeue", "%T"), ("scontrol", "[0-9]*")])
def test_a_job_requeues_though_the_controller_fails_to_answer_once(line, tmp_path, command, last_word):
    failed = tmp_path / "failed"
    (tmp_path / command).write_text(
        f'#!/bin/bash\ncase "${{@: -1}}" in {last_word}) [ "$SLURM_JOB_ID" ] && mkdir {failed} && exit 1 ;; esac\n'
        f'exec {shutil.which(command)} "$@"\n'
    )
    (tmp_path / command).chmod(0o755)
    path = {"PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}"}
    requeued(cli("submit", *line.words(run__stop_at_step=5), cwd=tmp_path, env=path).out.split()[-1])
    assert failed.exists()


def test_a_job_stops_ahead_of_its_wall_time_and_srun_gets_its_cpus(mlp, tmp_path):
    job = submit(mlp, "--time", "1", "--cpus-per-rank", 2, **mlp.endless)
    wait_for(lambda: training(mlp))
    assert "CPUs=4" in slurm("scontrol", "show", "step", f"{job}.0").stdout
    requeued(job)
    assert "stopped by the time limit" in log_of(tmp_path) and mlp.checkpoints()


def test_srun_without_mpi_support_is_explained(line):
    done = slurm("srun", "-N2", "--mpi=none", sys.executable, "-m", "mpi_ps", "train", *line.words(), check=False)
    assert done.returncode == 2 and done.stderr.count("started alone as rank 0 of 1") == 1


PROGRAM = shlex.join([sys.executable, "-m", "mpi_ps"])
OPEN_MPI = "MPI4PY_LIBMPI=libmpi.so.40 MPI_PS_LAUNCHER=mpiexec.openmpi"


def local_commands(line, tmp_path):
    """Every command that starts ranks of its own."""
    fit = "import mpi_ps; mpi_ps.fit('line', [(1, 2), (2, 3)], {'train.samples': 100}, ranks=2)"
    classic = ["line", "-train", line.settings["data__path"], "-output", tmp_path / "v", "-threads", 2]
    commands = [["demo", "--dir", tmp_path / "demo"], ["doctor", tmp_path], ["train", "-n", 2, *line.words()], classic]
    return [f"{PROGRAM} {shlex.join(map(str, words))}" for words in commands] + [
        shlex.join([sys.executable, "-c", fit])
    ]


@pytest.mark.parametrize(("plugin", "library"), [("none", ""), ("pmi2", ""), ("none", OPEN_MPI)])
def test_local_ranks_start_inside_a_step_of_one_task(line, tmp_path, plugin, library):
    commands = local_commands(line, tmp_path)[0 if (plugin, library) == ("none", "") else 2 :]
    script = " && ".join(f"{library} {command}" for command in commands)
    done = slurm("srun", "-N1", "-n1", "-c4", f"--mpi={plugin}", "bash", "-c", script, check=False)
    assert done.returncode == 0, done.stderr
    assert len(line.status()["ranks"]) == 2 and (tmp_path / "v").exists()


def test_local_ranks_stay_on_their_node_in_a_job_of_two(line, tmp_path):
    train = f"{PROGRAM} {shlex.join(map(str, ['train', '-n', 2, *line.words(**line.endless)]))}"
    job = slurm("sbatch", "--parsable", "-N2", "-o", tmp_path / "log", "--wrap", train).stdout.strip()
    wait_for(lambda: training(line))
    assert {psutil.Process(line.rank_pid(rank)).environ()["SLURMD_NODENAME"] for rank in range(2)} == {"node1"}
    assert f"{job}.0" not in slurm("squeue", "--steps").stdout


@pytest.mark.parametrize("plugin", ["none", "pmi2"])
def test_commands_run_at_the_prompt_of_a_step_of_four_tasks(line, tmp_path, plugin):
    alone = f"{PROGRAM} {shlex.join(map(str, ['train', *line.fork('alone').words()]))}"
    (tmp_path / "typed").write_text(" && ".join([alone, *local_commands(line, tmp_path)[plugin == "pmi2" : 3]]))
    ours, theirs = pty.openpty()
    command = ["srun", "-n4", f"--mpi={plugin}", "--pty", "bash", "--norc"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=ENVIRONMENT, cwd=tmp_path) as shell:
        try:
            os.write(ours, b"source typed > log 2>&1; exit\n")
            assert shell.wait(TIMEOUT) == 0, (tmp_path / "log").read_text()
        finally:
            kill_tree(shell)
    assert [len(run.status()["ranks"]) for run in (line.fork("alone"), line)] == [1, 2]


def test_slurms_own_limit_wins_over_a_stale_end_time(line):
    stale = ["env", f"SLURM_JOB_END_TIME={int(time.time()) + 1}", sys.executable, "-m", "mpi_ps"]
    assert (
        slurm("srun", "--time=30", *stale, "train", *line.words(train__samples=20_000_000), check=False).returncode == 0
    )


def test_a_killed_rank_ends_the_batch_job_with_exit_70(line):
    job = submit(line, **line.endless)
    wait_for(lambda: training(line))
    os.kill(line.rank_pid(1), signal.SIGKILL)
    assert (ended(job), job_field(job, "ExitCode"), job_field(job, "Restarts")) == ("FAILED", "70:0", "0")


def test_a_pytorch_script_requeues_to_its_end(tmp_path):
    pytest.importorskip("torch")
    run = Run(None, tmp_path / "a $(touch x) 'run'")
    options = json.dumps({"run": str(run.dir), "overrides": {"run.stop_at_step": 17}})
    words = [ROOT / "tests/own_loop_cases.py", "-N", 2, f"--args={shlex.quote(options)}"]
    job = cli("submit", *words, cwd=tmp_path).out.split()[-1]
    requeued(job)
    assert ended(job) == "COMPLETED"
    log = log_of(tmp_path)
    assert log.index("requeueing") < log.index("resuming") < log.index("finished at step 39")
    assert run.status()["state"] == "finished" and not (tmp_path / "x").exists()
