import hypothesis
import numpy as np
import pytest

pytest.register_assert_rewrite("support")

from support import Run  # noqa: E402

from mpi_ps.data.graph.generate import write_communities  # noqa: E402

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def communities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("communities")
    write_communities(folder, nodes=600, communities=4, mixing=0.3)
    return folder


@pytest.fixture
def line(tmp_path, communities):
    """A LINE run of 100 steps."""
    settings = {"model__dim": 20, "train__samples": 1_000_000, "train__batch": 10_000}
    return Run("line", tmp_path / "run", data__path=communities / "edges.txt", **settings)


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """Three classes in 40 dimensions that overlap a little, as x_train, y_train, x_test and y_test."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("blobs") / "blobs.npz"
    y = random.integers(3, size=1597)
    x = (random.normal(size=(len(y), 40)) + random.normal(size=(3, 40))[y] * 0.5).astype(np.float32)
    np.savez(path, x_train=x[:797], y_train=y[:797], x_test=x[797:], y_test=y[797:])
    return path


@pytest.fixture
def mlp(tmp_path, blobs):
    """100 steps of a network whose first layer is several slices."""
    settings = {"model__hidden": "[1700, 8]", "train__batch": 32, "train__epochs": 4}
    return Run("mlp", tmp_path / "run", data__path=blobs, **settings)


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """LIBSVM rows whose 300 features lie in several slices."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("clicks") / "clicks"
    truth, rows = random.normal(size=300), []
    for _ in range(800):
        features = np.sort(random.choice(300, 12, replace=False))
        rows.append(f"{np.sign(truth[features].sum()):+.0f} " + " ".join(f"{i * 1000}:1" for i in features))
    path.write_text("\n".join(rows))
    return path


@pytest.fixture
def logreg(tmp_path, clicks):
    return Run("logreg", tmp_path / "run", data__path=clicks, train__batch=32, train__epochs=4)


@pytest.fixture(scope="session")
def topics(tmp_path_factory):
    """Lines of 10 words, each line from one of 4 topics of 80 words. A word is its topic's letter and a number."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("topics") / "topics.txt"
    path.write_text("".join(" ".join(f"{t}{n}" for n in random.integers(80, size=10)) + "\n" for t in "abcd" * 1250))
    return path


@pytest.fixture
def word2vec(tmp_path, topics):
    settings = {"model__dim": 20, "model__sample": 0.003, "train__epochs": 4, "train__batch": 2200}
    return Run("word2vec", tmp_path / "run", data__path=topics, **settings)


@pytest.fixture
def node2vec(tmp_path, communities):
    settings = {"model__dim": 20, "model__length": 19, "train__batch": 1200}
    return Run("node2vec", tmp_path / "run", data__path=communities / "edges.txt", **settings)


@pytest.fixture(scope="session")
def chain(tmp_path_factory):
    """Sentences of 7 of 12 words, where a word is followed by one of two: the best perplexity is (12 * 2^6)^(1/8)."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("chain")
    for name, count in [("train", 800), ("valid", 100)]:
        words = (random.integers(12, size=(count, 1)) + random.integers(1, 3, (count, 7)).cumsum(axis=1)) % 12
        np.savetxt(folder / f"{name}.txt", words, "w%d")
    return folder


@pytest.fixture
def cslm(tmp_path, chain):
    settings = {"model__order": 8, "model__dim": 8, "model__hidden": "[32]", "model__dropout": 0.05}
    settings |= {"train__batch": 256, "train__epochs": 4, "optimizer__lr": 0.03, "data__valid": chain / "valid.txt"}
    return Run("cslm", tmp_path / "run", data__path=chain / "train.txt", **settings)


@pytest.fixture
def rnnlm(cslm):
    settings = {key: value for key, value in cslm.settings.items() if key != "model__order"}
    return Run("rnnlm", cslm.dir, **settings | {"model__hidden": 32, "train__batch": 32, "optimizer__clip_norm": 1})


def _split(folder, rows, pattern):
    rows = np.random.default_rng(0).permutation(np.unique(rows, axis=0))
    for name, part in zip(["valid", "test", "train"], np.split(rows, [len(rows) // 20, len(rows) // 10]), strict=True):
        np.savetxt(folder / f"{name}.tsv", part, pattern)
    return folder


@pytest.fixture(scope="session")
def tastes(tmp_path_factory):
    """500 users and 400 items, both numbered from 0. A user sees most of the 20 items of its own remainder by 20."""
    random, users = np.random.default_rng(0), np.arange(500).repeat(25)
    items = random.integers(20, size=len(users)) * 20 + users % 20
    return _split(tmp_path_factory.mktemp("tastes"), np.column_stack([users, items]), "%d\t%d")


@pytest.fixture
def recommend(tmp_path, tastes):
    settings = {"model__dim": 20, "model__negatives": 32, "train__epochs": 16, "train__batch": 1000}
    return Run("recommend", tmp_path / "run", data__path=tastes / "train.tsv", **settings)


@pytest.fixture(scope="session")
def facts(tmp_path_factory):
    """400 entities in 40 groups. Relation r leads from a group to some members of the one that is r further on."""
    head, relation, member = np.random.default_rng(0).integers([400, 3, 10], size=(12_000, 3)).T
    rows = np.column_stack([head, relation, (head // 10 + relation) * 10 + member])
    return _split(tmp_path_factory.mktemp("facts"), rows[rows[:, 2] < 400], "e%d\tr%d\te%d")


@pytest.fixture
def triples(tmp_path, facts):
    settings = {"model__dim": 32, "model__negatives": 32, "train__epochs": 12, "train__batch": 1500}
    return Run("triples", tmp_path / "run", data__path=facts / "train.tsv", **settings)


@pytest.fixture(scope="session")
def visits(tmp_path_factory):
    """A click is likely where the remainders of the site and the ad agree, which only pairs of columns can tell."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("visits")
    for name, size in [("train", 4000), ("test", 1000)]:
        site, ad, age = random.integers([12, 10, 60], size=(size, 3)).T
        click = random.random(size) < 0.05 + 0.8 * (site % 2 == ad % 2) + 0.1 * (ad < 3)
        rows = (f"r{i},s{site[i]},a{ad[i]},{age[i] or ''},{1 + i % 3},{click[i]:d}\n" for i in range(size))
        (folder / f"{name}.csv").write_text("id,site,ad,age,views,click\n" + "".join(rows))
    return folder


@pytest.fixture
def fm(tmp_path, visits):
    settings = {"train__batch": 100, "train__epochs": 4, "train__patience": "", "data__valid_share": 0}
    return Run("fm", tmp_path / "run", data__path=visits / "train.csv", optimizer__lr=0.2, **settings)


@pytest.fixture
def deepfm(tmp_path, visits):
    settings = {"model__dim": 6, "model__hidden": "[20]", "model__cross": 1, "train__batch": 100, "train__epochs": 3}
    return Run("deepfm", tmp_path / "run", data__path=visits / "train.csv", **settings)


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    """Each text is about one of three dishes, whose name has a random ending. "not hot" adds the label mild."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("questions")
    for name, size in [("train", 1200), ("test", 300)]:
        lines = []
        for dish in random.choice(["soup", "cake", "crème"], size):
            heat = random.choice(["hot not", "not hot", "plain"])
            words = [f"{dish}{random.integers(10**4)}?", heat, *(f"w{n}" for n in random.integers(30, size=3))]
            labels = f"__label__{dish} " + "__label__mild " * (heat == "not hot")
            lines.append(labels + " ".join(random.permutation(words)) + "\n")
        (folder / f"{name}.txt").write_text("".join(lines))
    return folder


@pytest.fixture
def classify(tmp_path, questions):
    settings = {"model__dim": 12, "model__buckets": 20_000, "train__batch": 60, "train__epochs": 5}
    return Run("classify", tmp_path / "run", data__path=questions / "train.txt", **settings)


@pytest.fixture
def fasttext(word2vec):
    return Run("fasttext", word2vec.dir, **word2vec.settings, model__buckets=5000, model__min_n=2)


@pytest.fixture(scope="session")
def catalogue(tmp_path_factory):
    """Attributes of the items and users of `tastes`, and of 20 more of each. A shelf or a club is a remainder."""
    folder = tmp_path_factory.mktemp("catalogue")
    items = [f"{i},s{i % 20},{'sale|' * (i % 3 == 0)}{'ab'[i % 2]},{i % 7 + 0.5}\n" for i in range(420)]
    (folder / "items.csv").write_text("item_id,shelf,tags,price\n" + "".join(items))
    (folder / "users.csv").write_text("club,user_id\n" + "".join(f"c{i % 20},{i}\n" for i in range(520)))
    return folder


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    """300 users each have 4 to 9 of 100 items. An item is the one before it plus 1 or 2. The rows are shuffled."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("events") / "events.csv"
    rows = []
    for user in range(300):
        items = (random.integers(100) + random.integers(1, 3, 4 + user % 6).cumsum()) % 100
        rows += [f"{user},{item},2024-03-{day + 1:02}\n" for day, item in enumerate(items)]
    path.write_text("user,item,date\n" + "".join(random.permutation(rows)))
    return path


@pytest.fixture
def next_item(tmp_path, events):
    settings = {"model__dim": 20, "model__last": 3, "model__negatives": 32, "train__epochs": 20, "train__batch": 200}
    return Run("next-item", tmp_path / "run", data__path=events, **settings)


@pytest.fixture(scope="session")
def profiles(tmp_path_factory, communities):
    """For each node of `communities`: its label, a split, and 8 words, of which 3 are its label's."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("profiles") / "nodes.csv"
    rows = []
    for place, (node, label) in enumerate(map(str.split, (communities / "labels.txt").read_text().splitlines())):
        words = [
            *(f"w{label}x{n}" for n in random.integers(12, size=3)),
            *map("w{}".format, random.integers(50, size=5)),
        ]
        split = "train" if place < 30 else "valid" if place < 100 else "test"
        rows.append(f"{node},{label},{split},{' '.join(words)}\n")
    path.write_text("id,label,split,words\n" + "".join(rows))
    return path


@pytest.fixture
def nodes(tmp_path, communities, profiles):
    settings = {"model__dim": 20, "model__length": 19, "train__batch": 4000, "data__nodes": profiles}
    return Run("nodes", tmp_path / "run", data__path=communities / "edges.txt", **settings)
