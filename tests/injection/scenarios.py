"""What is done under injected faults, and what must hold afterwards. Each works in the current folder."""

from functools import partial
from pathlib import Path

import numpy as np

import mpi_ps
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, open_run, step_of
from mpi_ps.cli import main
from mpi_ps.data.prepared import open_prepared
from mpi_ps.training.report.metrics import read_metrics

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/golden/data"


def command(*words):
    return main([*map(str, words)])


def arrays(checkpoint):
    return {name: checkpoint.read(name).tobytes() for name in checkpoint.arrays}


def train_words(config, **settings):
    values = {"run__dir": "run", "run__log_every": 2, "checkpoint__every": 2} | settings
    return ["train", ROOT / f"configs/{config}.toml", *(f"--set={k.replace('__', '.')}={v}" for k, v in values.items())]


class Scenario:
    def set_up(self):
        """Makes what is there before the fault."""

    def act(self):
        """Returns an exit code."""
        raise NotImplementedError

    def outcome(self):
        """All that must be as after an undisturbed run."""
        raise NotImplementedError

    def learn(self):
        """Called once, in the state that `set_up` left."""
        self.before = self.outcome()

    def check_survivors(self, committed, finished):
        assert self.outcome() in (self.before, finished)


class Training(Scenario):
    def __init__(self, config, resumed=False, **settings):
        self.words, self.first = train_words(config, **settings), 2 * resumed

    def set_up(self):
        if self.first:
            assert self.act("--set=run.stop_at_step=2") == 75

    def act(self, *more):
        return command(*self.words, *more)

    def learn(self):
        assert self.act("--set=checkpoint.keep=100") == 0
        self.by_step = {step_of(folder): arrays(Checkpoint(folder)) for folder in checkpoint_folders(Path("run"))}
        assert len(self.by_step) > 2  # So that pruning is reached.

    def check_survivors(self, committed, finished):
        if floor := max(committed, self.first):
            newest, best = open_run(Path("run"), best=False), open_run(Path("run"))
            assert newest.step >= floor and best.step == (newest.state["best_step"] or newest.step)
            assert all(arrays(own) == self.by_step[own.step] for own in (newest, best))
        assert not Path("out.csv").exists() or Path("out.csv").read_bytes() == finished["outputs"]

    def outcome(self):
        records = [{key: record[key] for key in ("step", "samples", "lr")} for record in read_metrics(Path("run"))]
        found = {"newest": arrays(open_run(Path("run"), best=False)), "best": open_run(Path("run")).step}
        found |= {"records": records, "outputs": Path("out.csv").exists() and Path("out.csv").read_bytes()}
        if Path("run/updates").exists():
            assert command("replay", "run", "replayed.npz") == 0
            found["replayed"] = {name: values.tobytes() for name, values in np.load("replayed.npz").items()}
        return found


class Serving(Training):
    def __init__(self):
        self.first = 0

    def act(self, keep=None):
        def work(client):
            table = client.table("t", (5, 2), "gaussian", optimizer={"kind": "adam"})
            for turn in range(client.state.get("turn", 0), 4):
                table.push(table.pull())
                client.checkpoint({"turn": turn + 1})

        try:
            return mpi_ps.serve(work, run_dir="run", keep=100 if keep else 2) or 0
        except mpi_ps.Error as error:
            return error.exit_code


class Preparing(Scenario):
    def __init__(self, config, kind, old, new):
        self.config, self.kind, self.old, self.new = ROOT / f"configs/{config}.toml", kind, old, new

    def set_up(self):
        if self.old:
            assert command("prepare", self.config, "data", *(f"--set={setting}" for setting in self.old)) == 0
            Path("data/README").write_text("mine")

    def act(self):
        return command("prepare", self.config, "data", *(f"--set={setting}" for setting in self.new))

    def outcome(self):
        assert not self.old or Path("data/README").read_text() == "mine"
        return Path("data").exists() and open_prepared(Path("data"), self.kind).checksums


class Exporting(Scenario):
    def __init__(self, name, old, new):
        self.name, self.runs = name, {"old": old, "new": new}

    def set_up(self):
        for name, training in self.runs.items():
            assert training.act(f"--set=run.dir={name}") == 0
        assert command("export", "old", self.name) == 0

    def act(self):
        return command("export", "new", self.name)

    def outcome(self):
        if self.name.endswith(".npz"):  # A zip file holds the time.
            return {name: values.tobytes() for name, values in np.load(self.name).items()}
        return {path.name: path.read_bytes() for path in Path().glob("model.*")}

    def check_survivors(self, committed, finished):
        # Vectors and ids are two files. Between their two renames there may be no vectors, but never the wrong ones.
        between = len(finished) == 2 and not Path(self.name).exists()
        assert between or self.outcome() in (self.before, finished)


class Overwriting(Scenario):
    """Writes over a file in place, which the drill must find to be unsafe."""

    def set_up(self):
        Path("file").write_text("old")

    def act(self):
        try:
            Path("file").write_text("new")
        except OSError:
            return 74
        return 0

    def outcome(self):
        return Path("file").read_text()


GRAPH, TEXT, TABLE, CLICKS = (DATA / name for name in ("edges.txt", "text.txt", "table.csv", "clicks.libsvm"))
SMALL = {"model__dim": 4, "train__epochs": 1}
LINE = Training("line", data__path=GRAPH, model__dim=4, train__samples=600, train__batch=100, train__passes=2)
WORDS = Training("word2vec", True, data__path=TEXT, model__sample=0, train__batch=200, **SMALL)
MLP = partial(Training, "mlp", data__path=TABLE, model__hidden="[3]", train__batch=24, train__epochs=3)
LANGUAGE = {"data__path": TEXT, "data__valid": TEXT, "train__validate_every": 2, "optimizer__kind": "sgd", **SMALL}
RANKING = {"model__negatives": 4, "train__batch": 140, **SMALL}
EPOCHS = {"train__batch": 30, "train__epochs": 3}
DENSE = {"model__hidden": "[3]", **EPOCHS}
SCENARIOS = {
    "train LINE": LINE,
    "resume word2vec": WORDS,
    "train node2vec": Training(
        "node2vec",
        data__path=GRAPH,
        model__dim=4,
        model__length=5,
        model__sample=0,
        train__walks=1,
        train__batch=140,
        train__engine="columns",
    ),
    "train an MLP, with a best model and outputs": MLP(
        data__valid_share=0.2, optimizer__lr=0.9, train__epochs=4, train__outputs="out.csv"
    ),
    "resume with an update log": Training(
        "logreg",
        True,
        data__path=CLICKS,
        train__batch=15,
        train__epochs=2,
        cluster__update_log="disk",
        run__log_every=1,
    ),
    "train cslm": Training("cslm", model__hidden="[3]", train__batch=267, **LANGUAGE),
    "resume rnnlm": Training("rnnlm", True, model__hidden=3, train__batch=20, **LANGUAGE),
    "resume fasttext": Training(
        "fasttext", True, data__path=TEXT, model__sample=0, model__buckets=20, train__batch=200, **SMALL
    ),
    "train recommend": Training("recommend", data__path=GRAPH, **RANKING | {"train__batch": 90}),
    "resume the next item": Training(
        "next-item", True, data__path=GRAPH, data__items=DATA / "attributes.csv", **RANKING | {"train__batch": 40}
    ),
    "resume triples": Training("triples", True, data__path=DATA / "triples.txt", **RANKING | {"train__batch": 50}),
    "train a factorisation machine": Training(
        "fm", data__path=CLICKS, model__rank=2, data__valid_share=0, train__patience="", **EPOCHS
    ),
    "resume a convnet": Training("convnet", True, data__path=TABLE, model__channels="[2]", **DENSE),
    "resume an RBM": Training("rbm", True, data__path=TABLE, **DENSE),
    "resume an autoencoder": Training("autoencoder", True, data__path=TABLE, **DENSE),
    "resume an own model": Training(
        "logreg", True, data__path=TABLE, model__kind="examples.own_model:SoftmaxRegression", **EPOCHS
    ),
    "serve": Serving(),
    "prepare a graph over another": Preparing(
        "line", "graph", [f"data.path={GRAPH}", "data.holdout=0.1"], [f"data.path={GRAPH}", "data.directed=true"]
    ),
    "prepare a corpus": Preparing("word2vec", "corpus", None, [f"data.path={TEXT}"]),
    "prepare a table over another": Preparing("logreg", "table", [f"data.path={TABLE}"], [f"data.path={CLICKS}"]),
    **{
        f"export {suffix}": Exporting(f"model{suffix}", LINE, WORDS)
        for suffix in (".txt", ".bin", ".npy", ".tsv", ".h5")
    },
    **{
        f"export weights{suffix}": Exporting(f"model{suffix}", MLP(), MLP(run__seed=1))
        for suffix in (".npz", ".h5", ".safetensors")
    },
}
UNSAFE = {"overwrite in place": Overwriting()}
