import csv
import gzip
import io
import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from support import TIMEOUT, assert_same_bits, cli, errors, train_in_turn

import mpi_ps

needs_fasttext = pytest.mark.skipif(not shutil.which("fasttext"), reason="fastText is not installed")
ODD_LINES = "\nnever-seen wörds 你好\n  soup12\t\tnot hot __label__cake __label__other\n"


def as_table(path):
    rows = []
    for line in path.read_text().splitlines():
        labels = [word.removeprefix("__label__") for word in line.split() if word.startswith("__label__")]
        rows.append({"id": f"q{len(rows)}", "text": " ".join(line.split()[len(labels) :]), "tags": labels})
    return pd.DataFrame(rows)


def listed(text):
    return list(csv.DictReader(io.StringIO(text)))


def fasttext(*words):
    done = subprocess.run(["fasttext", *map(str, words)], capture_output=True, text=True, timeout=TIMEOUT, check=True)
    return done.stdout


def assert_fasttext_agrees(model_file, source, texts, tolerance):
    """On the likeliest label's chance, and on the label itself wherever no other is as likely."""
    ours = listed(cli("predict", source, "--data", texts, "-k", 2).out)
    theirs = [line.split() for line in fasttext("predict-prob", model_file, texts).splitlines()]
    assert len(ours) == 2 * len(theirs) > 0
    for best, second, (label, chance) in zip(ours[::2], ours[1::2], theirs, strict=True):
        assert float(best["chance"]) == pytest.approx(float(chance), abs=tolerance)
        assert label == f"__label__{best['prediction']}" or float(best["chance"]) - float(second["chance"]) < tolerance


def test_ngrams_of_characters_and_of_words_are_learnt_and_eval_counts_by_the_definitions(classify, questions):
    classify.train(2, model__loss="sigmoid", train__epochs=12, model__dropout=0)
    scores = classify.score("--data", questions / "test.txt", "-k", 2)
    test = as_table(questions / "test.txt")
    model = mpi_ps.load(classify.dir)
    hits = sum(
        label in tags for text, tags in zip(test.text, test.tags, strict=True) for label, _ in model.classify(text, 2)
    )
    assert scores["precision_at_1"] > 0.97
    assert scores["precision_at_2"] == pytest.approx(hits / 600)
    assert scores["recall_at_2"] == pytest.approx(hits / test.tags.map(len).sum())
    assert scores["trivial_precision_at_1"] < 0.45
    assert {label for label, _ in model.classify("not hot cake7?", 4, threshold=0.5)} == {"cake", "mild"}
    assert {label for label, _ in model.classify("hot not cake7?", 4, threshold=0.5)} == {"cake"}


def test_a_label_that_training_lacks_counts_as_missed(classify, tmp_path):
    classify.train()
    (tmp_path / "new.txt").write_text("__label__soup __label__soup __label__stew soup1?\n")
    scores = classify.score("--data", tmp_path / "new.txt")
    assert (scores["precision_at_1"], scores["recall_at_1"], scores["unknown_labels"]) == (1, 0.5, 1)


def test_every_form_of_the_same_texts_gives_the_same_model(classify, questions, tmp_path):
    table = as_table(questions / "train.txt")
    joined = table.assign(tags=table.tags.str.join("|"))
    table.to_parquet(tmp_path / "a.parquet")
    table.to_json(tmp_path / "b.jsonl.gz", orient="records", lines=True)
    table.to_csv(tmp_path / "c.csv", index=False)
    joined.assign(text=joined.text.str.replace(" ", "\n", n=1)).to_csv(tmp_path / "d.csv", sep=";")
    joined.set_axis(["ID", "Question", "Dish"], axis=1).to_csv(tmp_path / "e.tsv", sep="\t", index=False)
    joined[["tags", "text"]].to_csv(tmp_path / "f.csv", index=False, header=False)
    runs = [classify.fork(f"run-{path.name}", data__path=path) for path in sorted(tmp_path.glob("?.*"))]
    train_in_turn(2, classify.words(), *(run.words() for run in runs))
    assert len(runs) == 6
    for run in runs:
        assert_same_bits(run.arrays(), classify.arrays())


def test_a_resume_changes_no_bit_and_servers_give_the_same_model(classify):
    whole = classify.fork("whole")
    whole.train(2)
    classify.train(2, code=75, run__stop_at_step=33)
    classify.train(2)
    assert_same_bits(classify.arrays(), whole.arrays())
    served = classify.fork("served", cluster__servers=2, cluster__ranks_per_node=2)
    served.train(4)
    assert served.metrics()[-1]["loss"] == pytest.approx(whole.metrics()[-1]["loss"], rel=0.02)


def test_an_update_keeps_the_old_words_and_labels_and_learns_new_ones(classify, tmp_path):
    classify.train()
    (tmp_path / "more.txt").write_text("__label__tea green leaves\n__label__soup soup5?\n" * 100)
    update = classify.fork("update", data__path=tmp_path / "more.txt", model__init_from=classify.dir, train__epochs=3)
    update.train(2)
    model = mpi_ps.load(update.dir)
    assert [model.classify(text)[0][0] for text in ("green leaves", "cake1?", "crème2?")] == ["tea", "cake", "crème"]


def test_rules_change_the_text_and_never_a_label():
    texts, labels = ["GOOD, really", "bad... __label__Very-Good!"] * 50, ["Very Good!", ["bad", "x_y"]] * 50
    model = mpi_ps.fit("classify", (texts, labels), {"data.lowercase": True, "data.punctuation": "drop"})
    assert sorted(model.labels) == ["Very Good!", "bad", "x_y"]
    np.testing.assert_array_equal(model.predict("good really"), model.predict("Good!\nREALLY"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "__label__a x\n\n__label__b y\nno label here\n", 'a.txt:4: "no label here" has no word that starts'),
        ("a.csv", "text,label\nx y,a\nz w,\n", 'a.csv:3: column "label" has no label'),
        ("a.csv", "text,label\nx y,a\nz,w,b\nx,b\n", "a.csv:3: 3 fields, where other rows have 2"),
        ("a.csv", "text,mood,stars\n" + "x y,a,1\nz w,b,2\n" * 9, 'the label could be in any of "mood", "stars"'),
        ("a.txt", "__label__a x\n__label__a y\n", "1 distinct labels"),
    ],
)
def test_faulty_texts_get_one_error(classify, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    [error] = errors(classify.train(code=65, data__path=tmp_path / name))
    assert message in error


@pytest.fixture
def shards(tmp_path, questions):
    table = as_table(questions / "test.txt").drop(columns="tags")
    (tmp_path / "shards").mkdir()
    for number in range(5):
        table[number::5].to_json(tmp_path / f"shards/part-{number}.jsonl.gz", orient="records", lines=True)
    return tmp_path / "shards"


def test_shards_are_labelled_on_all_ranks_with_their_ids_over_a_threshold(classify, shards, questions, tmp_path):
    classify.train()
    options = ["--label", "soup", "--threshold", 0.3, "--keep", "text", "--format", "parquet"]
    cli("predict", classify.dir, "--data", shards, "-o", tmp_path / "out", *options, ranks=3)
    found = pd.read_parquet(tmp_path / "out").set_index("id")
    test = as_table(questions / "test.txt").set_index("id")
    model = mpi_ps.load(classify.dir)
    test["chance"] = model.predict(test.text)[:, model.labels.index("soup")]
    expected = test[test.chance >= 0.3]
    assert 50 < len(found) == len(expected) < 150
    assert found.text.to_dict() == expected.text.to_dict()
    assert found.chance.to_dict() == pytest.approx(expected.chance.to_dict(), abs=1e-5)


def test_labelling_goes_on_by_shard_after_a_failure_and_never_mixes_two_models(classify, shards, tmp_path):
    classify.train()
    words = ["predict", classify.dir, "--data", shards, "-o", tmp_path / "out"]
    damaged = shards / "part-3.jsonl.gz"
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:50])
    assert "part-3.jsonl.gz" in errors(cli(*words, ranks=2, code=65))[0]
    done = {path: path.stat().st_ino for path in (tmp_path / "out").glob("part-*")}
    assert len(done) == 4 and not (tmp_path / "out/_SUCCESS").exists()

    damaged.write_bytes(whole)
    assert "1 of 5 shards" in cli(*words, ranks=2).err
    assert {path: path.stat().st_ino for path in done} == done
    assert sum(len(listed(path.read_text())) for path in (tmp_path / "out").glob("part-*")) == 300

    (shards / "part-0.jsonl.gz").write_bytes(gzip.compress(json.dumps({"id": "=1", "text": "cake3?"}).encode()))
    assert "1 of 5 shards" in cli(*words).err
    assert [row["id"] for row in listed((tmp_path / "out/part-0.jsonl.csv").read_text())] == ["'=1"]
    assert "choose a new folder" in errors(cli(*words, "-k", 2, code=2))[0]


def test_a_shard_with_no_row_over_the_threshold_leaves_a_folder_that_can_be_read(classify, shards, tmp_path):
    classify.train()
    (shards / "part-0.jsonl.gz").write_bytes(gzip.compress(b'{"id": "a", "text": "cake1?"}'))
    (shards / "part-1.jsonl.gz").write_bytes(gzip.compress(b""))
    options = ["--label", "soup", "--threshold", 0.5, "--format", "parquet"]
    cli("predict", classify.dir, "--data", shards, "-o", tmp_path / "out", *options)
    assert set(pd.read_parquet(tmp_path / "out").prediction) == {"soup"}


def test_the_exported_file_loads_as_the_same_model_and_a_cut_one_is_refused(classify, questions, tmp_path):
    classify.train()
    cli("export", classify.dir, tmp_path / "model.bin")
    texts = [*as_table(questions / "test.txt").text, *ODD_LINES.split("\n")]
    expected = mpi_ps.load(classify.dir).predict(texts)
    np.testing.assert_allclose(mpi_ps.load(tmp_path / "model.bin").predict(texts), expected, atol=1e-5)
    whole = (tmp_path / "model.bin").read_bytes()
    for length in (0, 30, 100, 5000, len(whole) - 1):
        (tmp_path / "cut.bin").write_bytes(whole[:length])
        with pytest.raises(mpi_ps.DataError, match="not a whole"):
            mpi_ps.load(tmp_path / "cut.bin")


@needs_fasttext
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model__max_n": 0, "model__word_ngrams": 1},
        {"model__min_n": 1, "model__word_ngrams": 4},
        {"model__loss": "sigmoid"},
    ],
    ids=str,
)
def test_fasttext_reads_the_exported_file_to_the_same_labels(classify, questions, tmp_path, settings):
    classify.train(**settings)
    cli("export", classify.dir, tmp_path / "model.bin")
    (tmp_path / "texts.txt").write_text((questions / "test.txt").read_text() + ODD_LINES)
    tolerance = 0.01 if "model__loss" in settings else 1e-4  # It takes a sigmoid from a table.
    assert_fasttext_agrees(tmp_path / "model.bin", classify.dir, tmp_path / "texts.txt", tolerance)


@needs_fasttext
@pytest.mark.parametrize(("loss", "tolerance"), [("softmax", 1e-4), ("hs", 1e-4), ("ova", 0.01)])
def test_predict_takes_a_model_that_fasttext_trained(questions, tmp_path, loss, tolerance):
    options = f"-loss {loss} -minn 2 -maxn 4 -wordNgrams 3 -bucket 9000 -dim 10 -thread 1 -lr 1".split()
    fasttext("supervised", "-input", questions / "train.txt", "-output", tmp_path / "model", *options)
    (tmp_path / "texts.txt").write_text((questions / "test.txt").read_text() + ODD_LINES)
    assert_fasttext_agrees(tmp_path / "model.bin", tmp_path / "model.bin", tmp_path / "texts.txt", tolerance)


def test_labels_that_differ_only_in_letter_case_stay_apart_and_are_named(classify, questions, tmp_path):
    (tmp_path / "mixed.txt").write_text((questions / "train.txt").read_text() + "__label__Soup soup1?\n")
    assert '"soup" and "Soup" differ only in letter case' in classify.train(data__path=tmp_path / "mixed.txt").err
    assert {"soup", "Soup"} <= set(mpi_ps.load(classify.dir).labels)
