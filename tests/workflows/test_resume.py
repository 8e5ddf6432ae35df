"""A rerun does what was asked or says what differs, and what can be checked at the start is checked there."""

import json
import shutil

import pytest
from support import assert_same_bits, cli, errors, python

import mpi_ps
from mpi_ps.checkpoint.reader import Checkpoint


def test_a_finished_run_names_the_settings_that_differ(node2vec):
    node2vec.train(train__walks=1)
    [message] = errors(node2vec.train(2, code=2, train__walks=1, model__q=2, optimizer__lr=0.01))
    assert "model.q was 0.5 and is now 2.0" in message and "optimizer.lr was 0.025 and is now 0.01" in message
    assert "already finished" in node2vec.train(train__walks=1, checkpoint__every=7, cluster__threads=1).err


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("mlp", {"run__seed": 3, "schedule__warmup": 50, "optimizer__weight_decay": 0.01, "data__scaling": "none"}),
        ("word2vec", {"run__seed": 3, "model__noise_power": 0.2, "schedule__final": 0.5}),
    ],
)
def test_a_key_that_a_resume_leaves_unset_keeps_the_checkpoints_value(request, kind, settings):
    run = request.getfixturevalue(kind)
    run.fork("straight").train(**settings)
    run.train(code=75, run__stop_at_step=30, **settings)
    log = run.train().err
    assert "taken from the checkpoint: run.seed = 3" in log and "from step 30 on" not in log
    assert_same_bits(run.arrays(), run.fork("straight").arrays())


def test_a_resume_keeps_the_default_that_its_run_began_with(word2vec):
    earlier = "import mpi_ps.cli as c, mpi_ps.kinds.word2vec as k; k.RATES['skipgram'] = 0.011; exit(c.main())"
    python("-c", earlier, "train", *word2vec.words(run__stop_at_step=30), code=75)
    assert "optimizer.lr = 0.011" in word2vec.train().err
    assert Checkpoint(word2vec.checkpoints()[0]).config["optimizer"]["lr"] == 0.011


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_empty_override_takes_a_resumed_key_back_to_its_default(mlp, ranks):
    mlp.train(code=75, run__stop_at_step=30, schedule__warmup=50)
    config, *sets = mlp.words(schedule__warmup="")
    overrides = [word.removeprefix("--set=") for word in sets]
    python("-c", f"import mpi_ps; mpi_ps.train({str(config)!r}, {overrides!r}, ranks={ranks})")
    assert Checkpoint(mlp.checkpoints()[0]).config["schedule"]["warmup"] == 0


def test_a_resume_takes_no_callback_from_the_checkpoint(mlp):
    mlp.train(code=75, run__stop_at_step=30, train__callbacks='["builtins:print"]')
    assert "'step'" not in mlp.train().out


def test_a_longer_run_cut_short_does_not_pass_for_a_short_one(mlp):
    mlp.train(code=75, run__stop_at_step=60)
    assert "train.epochs was 4 and is now 2" in errors(mlp.train(code=2, train__epochs=2))[0]
    assert "from step 60 on: optimizer.lr was 0.001 and is now 0.002" in mlp.train(optimizer__lr=0.002).err


def test_an_unfinished_model_says_so_and_a_finished_runs_early_best_does_not(mlp, tmp_path, blobs):
    mlp.settings |= {"data__valid_share": 0.3, "optimizer__lr": 0.02, "train__epochs": 8}
    mlp.train(code=75, run__stop_at_step=40)
    scored = cli("eval", mlp.dir, "--data", blobs, "--json")
    assert "unfinished, at step 40 of 144" in scored.err and json.loads(scored.out)["unfinished_at_step"] == 40
    assert "unfinished, at step 40" in cli("export", mlp.dir, tmp_path / "w.npz").err
    mlp.train()
    assert mpi_ps.load(mlp.dir).step < 144 and "is unfinished" not in cli("export", mlp.dir, tmp_path / "w.npz").err


def test_outputs_are_checked_at_the_start_and_a_rerun_writes_what_is_owed(mlp, tmp_path, blobs):
    outputs = tmp_path / "missing" / "out.csv"
    assert "train.outputs: cannot write" in errors(mlp.train(2, code=2, train__outputs=outputs))[0]
    assert "would overwrite the data" in errors(mlp.train(code=2, train__outputs=blobs))[0]
    assert not mlp.checkpoints()
    mlp.train()
    outputs.parent.mkdir()
    mlp.train(train__outputs=outputs)
    assert len(outputs.read_text().splitlines()) == 801


def test_the_monitored_score_is_checked_before_the_first_step(mlp):
    process = mlp.train(2, code=2, data__valid_share=0.2, train__monitor="acuracy", train__validate_every=99)
    assert "did you mean accuracy?" in errors(process)[0] and not (mlp.dir / "metrics.jsonl").exists()


def best_by(run, name, choose):
    return choose((record for record in run.metrics() if name in record), key=lambda record: record[name])["step"]


@pytest.mark.parametrize(
    ("monitor", "direction", "choose", "warned"),
    [("rmse", "", min, False), ("badness", "min", min, False), ("badness", "", max, True)],
)
def test_the_best_model_is_chosen_in_a_stated_direction(logreg, blobs, monitor, direction, choose, warned):
    settings = {
        "model__kind": "plugins:WithErrors",
        "data__path": blobs,
        "data__valid_share": 0.3,
        "optimizer__lr": 0.01,
    }
    log = logreg.train(**settings, train__monitor=monitor, train__direction=direction).err
    assert mpi_ps.load(logreg.dir).step == best_by(logreg, f"valid_{monitor}", choose)
    assert ("lowest" if choose is min else "highest") in log and ("train.direction" in log) == warned


def test_a_resume_with_another_monitor_scores_the_old_best_anew(mlp):
    mlp.settings |= {"data__valid_share": 0.3, "optimizer__lr": 0.02, "train__epochs": 8}
    mlp.train(2, code=75, train__monitor="accuracy", run__stop_at_step=95)
    old = mpi_ps.load(mlp.dir).step
    mlp.train(2, train__monitor="loss")
    scores = {
        r["step"]: r["valid_loss"] for r in mlp.metrics() if "valid_loss" in r and (r["step"] == old or r["step"] > 95)
    }
    state = Checkpoint(mlp.checkpoints()[0]).state
    assert (state["best_step"], state["best"]) == (min(scores, key=scores.get), pytest.approx(min(scores.values())))
    mlp.fork("straight").train(2)
    assert_same_bits(mlp.arrays(), mlp.fork("straight").arrays())


@pytest.mark.parametrize("kind", ["line", "word2vec", "mlp", "logreg", "cslm"])
def test_a_run_resumes_on_its_prepared_data_when_the_files_are_gone(request, tmp_path, kind):
    run = request.getfixturevalue(kind)
    (tmp_path / "raw").mkdir()
    for key in {"data__path", "data__valid"} & run.settings.keys():
        run.settings[key] = shutil.copy(run.settings[key], tmp_path / "raw")
    run.fork("straight").train()
    run.train(code=75, run__stop_at_step=30)
    shutil.rmtree(tmp_path / "raw")
    assert "no such file" in errors(run.train(code=65, data__path=tmp_path / "mistyped"))[0]
    assert "is gone; going on with what was prepared" in run.train().err
    assert_same_bits(run.arrays(), run.fork("straight").arrays())
    assert run.metrics()[-1].keys() == run.fork("straight").metrics()[-1].keys()


def test_a_run_that_would_train_nothing_is_refused(word2vec, node2vec, mlp, tmp_path):
    (tmp_path / "lone").write_text("a\nb\n" * 50)
    for run, settings in [
        (word2vec, {"model__sample": 1e-30}),
        (word2vec, {"data__path": tmp_path / "lone", "model__mode": "cbow"}),
        (node2vec, {"model__sample": 1e-30}),
        (mlp, {"model__params__*__frozen": True}),
    ]:
        assert "would train nothing" in errors(run.train(code=2, **settings))[0] and not run.checkpoints()


def test_the_memory_check_sees_ulimit_and_names_hashing(logreg, tmp_path):
    (tmp_path / "wide").write_text("1 900000000:1\n0 1:1\n")
    limited = "import resource; resource.setrlimit(resource.RLIMIT_AS, [3_000_000 << 10] * 2)\n"
    limited += "from mpi_ps.cli import main; exit(main())"
    process = python("-c", limited, "train", *logreg.words(data__path=tmp_path / "wide"), code=2)
    assert "ulimit" in errors(process)[0] and "data.hash_features" in errors(process)[0]
    process = python(
        "-c", limited, "train", *logreg.words(data__path=tmp_path / "wide", cluster__check_memory=False), code=70
    )
    assert "ran out of memory" in errors(process)[0] and "Traceback" not in process.err
