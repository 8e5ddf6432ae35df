"""Whatever happens to a rank, the job ends and says why."""

import json
import os
import signal
import time

import psutil
import pytest
from support import assert_same_bits, cli, errors, finish, started, wait_for

from mpi_ps import ConfigError
from mpi_ps.cluster.supervision import claim


def faulty(mlp, fault):
    """Saving step 30 waits for step 20 to commit, and the fault comes before step 30 can."""
    settings = {key: value for key, value in mlp.settings.items() if key != "model__hidden"}
    mlp.settings = settings | {"model__kind": "plugins:Faulty", "model__options__fault": fault, "checkpoint__every": 10}
    return mlp


@pytest.mark.parametrize(
    ("fault", "words", "settings"),
    [
        ("raise", "raised ZeroDivisionError('division by zero') while training steps 31", {}),
        ("raise", "raised ZeroDivisionError", {"cluster__servers": 1}),
        ("exit", "called sys.exit(0) while training", {"cluster__servers": 1}),
        ("sleep", "has been blocked for 3s (cluster.timeout) while training", {"cluster__timeout": "3s"}),
        ("spin", "for 6s (cluster.busy_timeout), at ", {"cluster__busy_timeout": "6s", "cluster__timeout": "4s"}),
    ],
)
@pytest.mark.mpi
def test_a_failing_rank_ends_the_job_and_is_named(mlp, fault, words, settings):
    [message] = errors(faulty(mlp, fault).train(3, code=70, **settings))
    assert "rank 1 on " in message and words in message
    assert mlp.checkpoints()[0].name == "step-20"
    status = json.loads(cli("status", mlp.dir, "--json").out)
    assert status["state"] == "failed" and words in status["failure"]


def test_a_nan_on_one_worker_is_named_by_the_server(mlp):
    [message] = errors(faulty(mlp, "poison").train(3, code=70, cluster__servers=1))
    assert "parameter bias" in message and "step 31" in message


@pytest.mark.mpi
def test_a_killed_rank_ends_the_job_and_is_named(mlp):
    process = faulty(mlp, "kill").train(3, code=None)
    assert process.returncode not in (0, 75)
    assert "rank 1 on" in (mlp.dir / "failure.txt").read_text() and "was killed" in errors(process)[0]


def test_a_killed_rank_of_another_node_is_named_and_no_peer_is_blamed(line):
    settings = line.words(**line.endless, cluster__ranks_per_node=1)
    with started("-m", "mpi_ps", "train", "-n", 2, *settings, env={"MPIR_CVAR_NOLOCAL": "1"}) as process:
        wait_for((line.dir / "status.json").exists)
        os.kill(line.rank_pid(1), signal.SIGKILL)
        [message] = errors(finish(process, 70))
    assert "rank 1 on" in message and "Traceback" not in process.err


@pytest.mark.mpi
def test_a_stopped_rank_is_named(line):
    with line.start(3, **line.endless, cluster__timeout="3s") as process:
        wait_for((line.dir / "status.json").exists)
        os.kill(line.rank_pid(2), signal.SIGSTOP)
        [message] = errors(finish(process, 70))
    assert "rank 2 on" in message and "has not responded for 3s" in message


def test_a_slow_rank_is_not_taken_for_dead(mlp):
    faulty(mlp, "slow").train(2, cluster__timeout="3s")
    assert mlp.status()["state"] == "finished"


def test_waiting_servers_leave_their_cores_free(mlp):
    with faulty(mlp, "sleep").start(3, cluster__servers=1):
        wait_for(mlp.checkpoints)
        time.sleep(2)
        server = psutil.Process(mlp.rank_pid(2))
        assert server.cpu_percent(interval=2) < 20


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"])
def test_a_task_that_starts_alone_explains_the_mismatch(line, variable):
    [message] = errors(line.train(code=2, env={variable: "4"}))
    assert variable in message and "rank 0 of 1" in message and not line.dir.exists()


def test_a_second_job_is_refused_and_the_first_is_unharmed(line):
    with line.start(2, **line.endless) as first:
        wait_for((line.dir / "status.json").exists)
        assert "in use by another job" in errors(line.train(2, code=2))[0]
        assert json.loads(cli("status", line.dir, "--json").out)["state"] == "running"
        (line.dir / "stop").touch()
        finish(first, 75)
    assert not list(line.dir.glob("claim.*"))


def test_a_claim_from_another_host_holds_while_it_is_renewed_and_then_expires(tmp_path, monkeypatch):
    monkeypatch.setattr(claim, "EXPIRY_SECONDS", 0.5)
    old = claim.Claim(tmp_path)
    old.path.write_text(json.dumps({"host": "elsewhere", "pid": 1, "token": old.token}))
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda seconds, sleep=time.sleep: (sleep(seconds), old.renew()))
        with pytest.raises(ConfigError, match="elsewhere"):
            claim.Claim(tmp_path)
    assert claim.Claim(tmp_path).renew() and not old.renew()


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM])
@pytest.mark.mpi
def test_a_repeated_signal_on_one_rank_amid_checkpoints_and_validations_stops_cleanly(mlp, number):
    mlp.settings |= {
        "data__valid_share": 0.2,
        "train__validate_every": 1,
        "checkpoint__every": 1,
        "schedule__kind": "fixed",
    }
    with mlp.start(3, **mlp.endless) as process:
        wait_for(mlp.checkpoints)
        for _ in range(2):
            os.kill(mlp.rank_pid(1), number)
        assert f"stopped by {number.name}" in finish(process, 75).err
    step = mlp.status()["step"]
    mlp.fork("straight").train(3, code=75, run__stop_at_step=step, **mlp.endless)
    assert_same_bits(mlp.arrays(), mlp.fork("straight").arrays())


def catches(pid, number):
    with open(f"/proc/{pid}/status") as status:  # noqa: PTH123
        return int(status.read().partition("SigCgt:")[2].split()[0], 16) >> (number - 1) & 1


def test_signals_all_through_start_up_are_kept(line):
    with line.start(**line.endless) as process:
        wait_for(lambda: catches(process.pid, signal.SIGUSR2))
        while process.poll() is None:
            process.send_signal(signal.SIGUSR1)
            time.sleep(0.005)
        finish(process, 75)
    assert line.status()["state"] == "stopped"


@pytest.mark.mpi
def test_max_time_stops_before_the_limit_and_a_log_has_no_bar(line):
    log = cli("train", *line.words(**line.endless), "--max-time", "3s", "-n", 2, code=75).err
    assert "stopped by the time limit" in log and "samples/s" in log
    assert "\x1b" not in log and "%|" not in log


def test_a_job_that_cannot_fit_is_refused_at_the_start(line):
    [message] = errors(line.train(2, code=2, env={"SLURM_MEM_PER_NODE": "100"}))
    assert "GB of memory" in message and not line.checkpoints()
