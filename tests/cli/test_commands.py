import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from functools import partial

import pytest
from gensim.models import KeyedVectors
from support import ENVIRONMENT, ROOT, TIMEOUT, cli, errors, kill_tree, mpirun, wait_for


def test_the_demo_finds_its_communities_from_any_folder(tmp_path):
    assert float(cli("demo", cwd=tmp_path).out.partition("micro_f1")[2].split()[0]) > 0.9


def test_init_writes_the_default_config_and_never_overwrites(tmp_path):
    cli("init", "mlp", cwd=tmp_path)
    assert (tmp_path / "mlp.toml").read_text() == (ROOT / "configs/mlp.toml").read_text()
    assert "exists" in errors(cli("init", "mlp", cwd=tmp_path, code=2))[0]


@pytest.mark.parametrize(
    "words", [["status"], ["inspect"], ["report"], ["eval"], ["export", "out.txt"], ["neighbours", "a"]]
)
def test_a_folder_that_is_no_run_gets_one_message(tmp_path, words):
    assert cli(words[0], tmp_path, *words[1:], code=65, cwd=tmp_path).err.count("\n") == 1


def test_a_terminal_gets_a_bar_even_through_mpirun(line):
    ours, theirs = pty.openpty()
    command, shown = [*mpirun(2), sys.executable, "-m", "mpi_ps", "train", *map(str, line.words())], b""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=ENVIRONMENT) as process:
        os.close(theirs)
        try:
            assert process.wait(TIMEOUT) == 0
        finally:
            kill_tree(process)
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
        while part := terminal.read(4096):
            shown += part
    assert b"100%|" in shown and b"samples/s" in shown and b"left" in shown


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("line", {"cluster__ranks_per_node": 1}),
        ("line", {"cluster__ranks_per_node": 2, "cluster__wire": "bfloat16"}),
        ("line", {"cluster__ranks_per_node": 2, "model__order": 1}),
        ("line", {"train__engine": "columns", "cluster__servers": 1}),
        ("mlp", {"cluster__servers": 1}),
        ("logreg", {"cluster__ranks_per_node": 1, "train__batch": 400, "train__epochs": 8}),
    ],
)
def test_plan_predicts_the_traffic_and_the_checkpoint(request, kind, settings):
    run = request.getfixturevalue(kind).fork("run", **settings, **{"line": {"model__dim": 64}}.get(kind, {}))
    plan = json.loads(cli("plan", *run.words(), "--ranks", 3, "--json").out)
    run.train(3)
    assert sum(record["bytes_sent"] for record in run.metrics()) == pytest.approx(
        plan["bytes_per_step"] * plan["steps"], rel=0.05
    )
    assert sum(array.nbytes for array in run.arrays().values()) == pytest.approx(plan["checkpoint_bytes"], rel=0.01)


@pytest.mark.parametrize("kind", ["logreg", "mlp", "cslm", "fasttext", "line"])
def test_plan_predicts_the_time_and_where_more_nodes_stop_paying(request, kind):
    run = request.getfixturevalue(kind)
    words = *run.words(), "--ranks", 4, "--ranks-per-node", 2, "--bandwidth", 0.001
    plan = json.loads(cli("plan", *words, "--json").out)
    seconds = {point["nodes"]: point["seconds"] for point in plan["seconds_by_nodes"]}
    assert list(seconds) == [1, 2, 4, 8, 16, 32, 64] and plan["nodes_that_pay"] == 1
    assert seconds[2] == pytest.approx(plan["seconds_per_step"] * plan["steps"]) and seconds[2] >= seconds[1] > 0
    assert not run.checkpoints()


def test_plan_counts_for_the_network_only_what_leaves_a_node(line):
    def leaving(per_node):
        words = *line.words(train__passes=20), "--ranks", 4, "--ranks-per-node", per_node, "--json"
        return json.loads(cli("plan", *words).out)["network_bytes_per_step"]

    assert leaving(4) == 0 < leaving(2) == leaving(1) / 2


def test_status_tells_a_dead_job_and_inspect_finds_damage(line):
    with line.start(2, **line.endless, checkpoint__every="0.05s"):
        wait_for(lambda: len(line.checkpoints()) > 1)
    status = json.loads(cli("status", line.dir, "--json").out)
    assert status["state"] in ("dead", "failed") and [rank["rank"] for rank in status["ranks"]] == [0, 1]
    assert "vertex" in cli("inspect", line.dir).out
    (line.checkpoints()[0] / "shard-1.h5").unlink()
    assert "shard-1.h5 is missing" in cli("inspect", line.dir, code=74).out


def test_the_report_is_self_contained_and_ids_stay_text(line, tmp_path):
    (tmp_path / "g").write_text("<script>x</script> $a^{$\n$a^{$ c\n")
    line.train(data__path=tmp_path / "g", run__tensorboard=True, train__samples=200_000)
    cli("report", line.dir)
    page = (line.dir / "report.html").read_text()
    assert page.count("<svg") == 4 and "&lt;script&gt;" in page and "$a^{$" in page
    assert "<script" not in page and 'src="' not in page and 'href="http' not in page
    assert b"loss" in next(line.dir.glob("tensorboard/events*")).read_bytes()


def test_doctor_passes_here_and_finds_a_launcher_that_starts_nothing(tmp_path):
    assert "2 ranks see each other" in cli("doctor", tmp_path, ranks=2).out
    assert "use the launcher that came with" in cli("doctor", tmp_path, env={"MPI_PS_LAUNCHER": "false"}, code=2).out
    assert not list(tmp_path.iterdir())


def test_names_stay_text_in_a_batch_script(line, tmp_path):
    odd = "a b'$(touch pwned)\"\n#SBATCH --x`touch pwned`"
    (tmp_path / odd).write_text("a b\n")
    script = cli(
        "submit", *line.words(run__dir=tmp_path / odd, data__path=odd), "--dry-run", "--name", odd, cwd=tmp_path
    ).out
    directives, variables = script.split("\n\n")[:2]
    assert all(" " not in line.removeprefix("#SBATCH ") for line in directives.splitlines())
    code = variables + '\nprintf "%s\\0" "$run_dir" "${train[@]}"'
    values = subprocess.run(
        ["bash", "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT
    ).stdout.split("\0")
    assert values[0] == str(tmp_path / odd) and f"--set=data.path={odd}" in values and not (tmp_path / "pwned").exists()
    assert "--time" in errors(cli("submit", *line.words(), "--dry-run", "--time", "1\n#SBATCH", code=2))[0]


def test_a_label_that_looks_like_a_formula_stays_text(mlp, tmp_path):
    (tmp_path / "t.csv").write_text("x,label\n" + "1,=1+1\n-1,-2\n" * 20)
    (tmp_path / "new.csv").write_text("x\n1\n-1\n")
    mlp.train(data__path=tmp_path / "t.csv", train__epochs=20)
    rows = cli("predict", mlp.dir, "--data", tmp_path / "new.csv").out.splitlines()
    assert [row.split(",")[0] for row in rows] == ["prediction", "'=1+1", "-2"]


def test_the_original_tools_flags_and_formats_carry_over(tmp_path, communities, topics):
    cli(
        "line",
        "-train",
        communities / "edges.txt",
        "-output",
        tmp_path / "g",
        "-binary",
        1,
        "-threads",
        2,
        "-rho",
        0.02,
    )
    assert KeyedVectors.load_word2vec_format(tmp_path / "g", binary=True).vectors.shape == (600, 100)
    cli("word2vec", "-train", topics, "-output", tmp_path / "w", "-size", 20, "-min-count", 1, "-threads", 1, "-hs", 0)
    words = KeyedVectors.load_word2vec_format(tmp_path / "w")
    assert (words.index_to_key[0], len(words), words.most_similar("a1")[0][0][0]) == ("</s>", 321, "a")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g", "w"]


def test_several_sweeps_give_every_combination(mlp):
    script = cli(
        "submit", *mlp.words(), "--dry-run", "--sweep", "model.hidden=[4,2],[8]", "--sweep", "run.seed=1,2,3"
    ).out
    code = script.split("\n\n")[1] + '\necho "${train[@]: -2}"'
    tasks = [
        subprocess.check_output(
            ["bash", "-c", f"SLURM_ARRAY_TASK_ID={task}\n{code}"], text=True, timeout=TIMEOUT
        ).split()
        for task in range(6)
    ]
    assert "--array=0-5" in script
    assert tasks == [
        [f"--set=model.hidden={sizes}", f"--set=run.seed={seed}"] for sizes in ("[4,2]", "[8]") for seed in "123"
    ]


@pytest.mark.parametrize(
    ("kind", "key"), [("line", "data__path"), ("cslm", "data__valid"), ("mlp", "model__init_from")]
)
def test_a_dry_run_notices_a_missing_file(request, kind, key):
    words = request.getfixturevalue(kind).words(**{key: "absent"})
    assert "absent: no such file" in errors(cli("submit", *words, "--dry-run", code=65))[0]


def test_launch_lines_suit_the_image_and_open_mpi(line, tmp_path):
    (tmp_path / "mpiexec").write_text("#!/bin/sh\necho Report bugs to www.open-mpi.org\n")
    (tmp_path / "mpiexec").chmod(0o755)
    host = {"MPI_PS_LAUNCHER": str(tmp_path / "mpiexec"), "MPI4PY_LIBMPI": "libmpi.so.40"}
    submit = partial(cli, "submit", *line.words(), "--dry-run", env=host)
    assert "--mpi=pmi2" in submit("--container", "image.sif").out
    assert "mpiexec --bind-to none -n" in submit("--launcher", "mpirun", "--cpus-per-rank", 2).out
    assert "cannot start the image's MPICH" in errors(submit("--launcher", "mpirun", "--container", "i", code=2))[0]
