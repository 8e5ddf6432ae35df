import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from support import cli, errors

import mpi_ps
from mpi_ps import DataError
from mpi_ps.data.corpus.arpa import Backoff
from mpi_ps.data.corpus.sentences import Corpora, Text

BEST = (12 * 2**6) ** (1 / 8)
WORDS = [f"w{i}" for i in range(12)]


def katz(path):
    """A trigram model by absolute discounting, as {n-gram: log10} and {context: log10 back-off}."""
    lines = [["<s>", *line.split(), "</s>"] for line in path.read_text().splitlines()[:40]]
    chances, backoffs = {(word,): -math.log10(15) for word in [*WORDS, "</s>", "<unk>", "rare"]} | {("<s>",): -99}, {}
    for n in (2, 3):
        counts = Counter(tuple(line[i : i + n]) for line in lines for i in range(len(line) - n + 1))
        for context in {gram[:-1] for gram in counts}:
            own = {gram: count for gram, count in counts.items() if gram[:-1] == context}
            chances |= {gram: math.log10((count - 0.5) / sum(own.values())) for gram, count in own.items()}
            unseen = 1 - sum(10 ** look_up(chances, backoffs, gram[1:]) for gram in own)
            backoffs[context] = math.log10(0.5 * len(own) / sum(own.values()) / unseen)
    return chances, backoffs


def look_up(chances, backoffs, gram):
    return chances[gram] if gram in chances else backoffs.get(gram[:-1], 0) + look_up(chances, backoffs, gram[1:])


@pytest.fixture
def arpa(tmp_path, chain):
    chances, backoffs = katz(chain / "train.txt")
    orders = [[gram for gram in chances if len(gram) == n] for n in (1, 2, 3)]
    text = "\\data\\\n" + "".join(f"ngram {n}={len(grams)}\n" for n, grams in enumerate(orders, 1))
    for n, grams in enumerate(orders, 1):
        text += f"\n\\{n}-grams:\n" + "".join(f"{chances[g]}\t{' '.join(g)}\t{backoffs.get(g, '')}\n" for g in grams)
    (tmp_path / "lm.arpa").write_text(text + "\n\\end\\\n")
    return tmp_path / "lm.arpa"


@pytest.mark.parametrize(
    "dialect",
    [
        str,
        lambda text: (
            "\ufeffa title\n\n"
            + text.replace("ngram ", "ngram  ").replace("=", "=   ").replace("\t", " ").replace("\n", "\r\n")
        ),
    ],
)
def test_arpa_scores_match_the_recursion(arpa, chain, dialect):
    arpa.write_bytes(dialect(arpa.read_text()).encode())
    model, grams = Backoff(arpa), list(product(["<s>", *WORDS], WORDS, [*WORDS, "</s>"]))
    numbers, tables = np.array([[model.index[word] for word in gram] for gram in grams]), katz(chain / "train.txt")
    expected = [look_up(*tables, gram) * math.log(10) for gram in grams]
    np.testing.assert_allclose(model.log_probabilities(numbers[:, :2], numbers[:, 2]), expected, atol=1e-5)


def test_any_text_before_the_data_mark_is_skipped(arpa):
    words = Backoff(arpa).index
    arpa.write_text("This follows the mark \\data\\\n\\1-grams:\nprob word backoff\n\\end\\\n\n" + arpa.read_text())
    assert Backoff(arpa).index == words


def test_irstlms_intermediate_form_is_refused_with_the_way_to_convert_it(arpa):
    arpa.write_text("iARPA\n\n" + arpa.read_text())
    with pytest.raises(DataError, match=r"lm.arpa:1: .*compile-lm --text=yes"):
        Backoff(arpa)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("\\end\\", "", "not a whole ARPA"), ("1=16", "1=17", "declared"), ("\tw3\t", "\tw3\tx", r":\d+: ")],
)
def test_a_damaged_arpa_file_is_refused(arpa, old, new, message):
    arpa.write_text(arpa.read_text().replace(old, new, 1))
    with pytest.raises(DataError, match=message):
        Backoff(arpa)


@pytest.mark.parametrize(
    ("kind", "softmax"), [("cslm", "full"), ("cslm", "class"), ("cslm", "shortlist"), ("rnnlm", "class")]
)
def test_models_near_the_best_perplexity_and_their_distributions_sum_to_one(request, chain, arpa, kind, softmax):
    run = request.getfixturevalue(kind)
    run.train(2, model__softmax=softmax, model__shortlist=8, model__backoff=arpa, train__epochs=8)
    scores, model = run.score("--data", chain / "valid.txt"), mpi_ps.load(run.dir)
    assert BEST * 0.98 < scores["perplexity"] < BEST * 1.25 and scores["words"] == 800
    if softmax != "shortlist":
        assert scores["perplexity"] == pytest.approx(
            min(r.get("valid_perplexity", 99) for r in run.metrics()), rel=1e-5
        )
    for mixed in (False, True):
        if mixed:
            model.interpolate(arpa, 0.3)
        others = ["never-seen", "rare"][: 1 + (mixed or softmax == "shortlist")]
        for start in ("", "w1 w2", "w5 rare w5"):
            rows = model.log_probabilities([f"{start} {word}" for word in [*WORDS, *others, ""]])
            assert sum(math.exp(row[len(start.split())]) for row in rows) == pytest.approx(1, abs=1e-4)


def test_em_finds_the_best_weight_and_the_tools_agree(cslm, arpa, tmp_path):
    cslm.train(train__epochs=1, optimizer__lr=0.01)
    fitted = cslm.score("--arpa", arpa)
    for other in (fitted["weight"] - 0.03, fitted["weight"] + 0.03):
        assert (
            cslm.score("--arpa", arpa, "--weight", min(1, max(0, other)))["perplexity"] >= fitted["perplexity"] - 1e-4
        )
    (tmp_path / "t").write_text("w1 w2 odd\n\n<s> w3 </s>\n")
    lines = [float(value) for value in cli("score", cslm.dir, "--data", tmp_path / "t").out.split()]
    grams = [line.split("\t") for line in cli("score", cslm.dir, "--data", tmp_path / "t", "--ngrams").out.splitlines()]
    assert grams[3][:2] == ["1", "<s> w1 w2 odd </s>"] and sum(float(g[2]) for g in grams[:4]) == pytest.approx(
        lines[0], abs=1e-4
    )
    scores = cslm.score("--data", tmp_path / "t")
    assert (scores["perplexity"], scores["unknown_words"]) == (
        pytest.approx(10 ** (-(lines[0] + lines[2]) / 6), rel=1e-4),
        1,
    )


def test_rescoring_appends_reweights_and_sorts(cslm, tmp_path):
    cslm.train()
    bad, good = "w1 w9 w1 w9", "w1 w2 w3 w4"
    (tmp_path / "n").write_text(
        f"0 ||| {bad} ||| LM0= -1 TM0= 1 2 ||| 5 ||| 0-0\r\n"
        f"0 ||| {good} ||| LM0= -2 TM0= 3 4 ||| 4 ||| 1-1\n\n1 ||| w5 ||| LM0= 0 TM0= 0 0 ||| 0\n"
    )
    (tmp_path / "moses.ini").write_text("[feature]\nKENLM name=LM0\n[weight]\nTM0= 0.1 0.2\nLM0= 2\nCSLM0= 0.5\n")
    value = mpi_ps.load(cslm.dir).log_probabilities([good])[0].sum()
    for options, total in [([], 4 + value), (["--weights", tmp_path / "moses.ini"], -4 + 1.1 + value / 2)]:
        rows = [line.split(" ||| ") for line in cli("rescore", cslm.dir, tmp_path / "n", *options).out.splitlines()]
        assert [row[1] for row in rows] == [good, bad, "w5"] and rows[0][4] == "1-1"
        assert [float(rows[0][2].partition("4 CSLM0= ")[2]), float(rows[0][3])] == pytest.approx(
            [value, total], abs=1e-3
        )
    assert cli("rescore", cslm.dir, tmp_path / "n", "--best").out == f"{good}\nw5\n"
    (tmp_path / "n").write_text("0 ||| w1\n")
    assert "n:1: expected id" in errors(cli("rescore", cslm.dir, tmp_path / "n", code=65))[0]


@pytest.mark.parametrize("kind", ["cslm", "rnnlm"])
def test_sentence_features_are_used_and_each_context_is_computed_once(request, tmp_path, monkeypatch, kind):
    run = request.getfixturevalue(kind)
    (tmp_path / "t").write_text("a x\nb x\n" * 400)
    (tmp_path / "t.aux").write_text("1 0\n0 1\n" * 400)
    run.train(2, data__path=tmp_path / "t", data__valid=tmp_path / "t", data__features=".aux")
    assert run.score()["perplexity"] < 1.1  # Without the features, the best is the cube root of 2.
    model, sizes = mpi_ps.load(run.dir), []
    states = model.model.distinct_states
    monkeypatch.setattr(
        model.model, "distinct_states", lambda *a: (found := states(*a), sizes.append(len(found[0])))[0]
    )
    model.log_probabilities(["a x", "a x", "a b"], np.ones((3, 2)))
    assert sizes == [4]


def test_each_epoch_draws_a_fresh_share_of_each_corpus():
    texts = [Text(np.array([0] * (size - 1) + [-1]), np.array([size - 1]), np.arange(2), 2) for size in (100, 1000)]
    data = Corpora(texts, [2, 0.1], context=2)
    epochs = [data.in_epoch(np.arange(data.epoch_size), 0, epoch) for epoch in range(2)]
    for drawn in epochs:
        assert sorted(drawn[drawn < 100]) == sorted([*range(100)] * 2) and len(set(drawn[drawn >= 100])) == 100
    assert len(set(epochs[0]) & set(epochs[1])) < 130
