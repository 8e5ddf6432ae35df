"""Where two readings are plausible, each is printed with lines that settle it."""

import tomllib

import pytest
from support import ROOT, cli

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.questions import Question, key_lines
from mpi_ps.kinds import kind_for


def lines(form, count=24):
    return "".join(form(i) + "\n" for i in range(count))


DOUBTFUL = {
    "two labels": ("logreg", "left,size,team\n" + lines(lambda i: f"{i % 2},{i}.5,{'abc'[i % 3]}")),
    "no classes": ("logreg", lines(lambda i: f"{i % 5}.5,{i % 4}.25")),
    "a word among numbers": ("logreg", "x,label\n" + lines(lambda i: f"{i % 9 / 2 if i != 9 else 'unknown'},{i % 2}")),
    "thousands": ("logreg", "x;label\n" + lines(lambda i: f"{1 + i % 9},{100 + i};{i % 2}")),
    "day or month": ("logreg", "seen,label\n" + lines(lambda i: f"{1 + i % 12}/3/2024,{i % 2}")),
    "codes": ("logreg", "role,label\n" + lines(lambda i: f"{117_908 + 373 * (i % 7)},{i % 2}")),
    "check-ins": ("recommend", lines(lambda i: f"{i % 4}\t2019-10-19T23:55:{i:02}Z\t30.{i}1\t{i % 3}\t{200 + i % 5}")),
    "a category third": ("recommend", lines(lambda i: f"{i % 4},{20 + i % 5},{5200 + i % 3},pv,{1511544070 + i}")),
    "lists of items": ("recommend", "0 11 12 13 14 15\n1 12 13 16\n2 11 14 15 16\n3 13 17\n"),
    "a grid": ("recommend", "user,tea,jam,ham\nann,5,3,1\nbob,4,1,2\ncy,5,2,4\n"),
    "a grid as a graph": ("line", "user,tea,jam,ham\nann,5,3,1\nbob,4,1,2\ncy,5,2,4\n"),
    "zeros": ("recommend", "user,item,rating\n" + lines(lambda i: f"{i % 4},{i % 5},{0 if i % 3 else 8}")),
    "two items": ("recommend", "user,artist,track\n" + lines(lambda i: f"u{i % 4},a{i % 3},t{i % 5}")),
    "unnamed ids": ("recommend", "card,shop,part_id\n" + lines(lambda i: f"{i % 4},{i % 3},{i % 5}")),
    "ids without a header": ("recommend", lines(lambda i: f"u{i % 4},a{i % 3},t{i % 5},b{i % 2}")),
    "unused ratings": ("line", "user,item,rating,note\na,x,2,p\nb,x,3,q\n"),
    "distances": ("line", "from,to,distance\na,x,2\nb,x,3\n"),
    "pandas' header": ("line", "0,1\n5,6\n6,5\n"),
    "two sides": ("line", "gene_id,disease_id\n1,2\n2,1\n"),
    "hashtags": ("line", "ann,bob\n#python,ann\nbob,cy\n"),
    "the relation last": ("triples", lines(lambda i: f"drug{i % 7}\tgene{i % 11}\t{'binds' if i % 2 else 'blocks'}")),
    "no spaces": ("word2vec", "我们今天看书学习很好。\n" * 20),
    "punctuation": ("word2vec", "Oaks, elms, firs, and pines; all grow.\n" * 20),
    "two texts": ("word2vec", '{"title": "a b", "abstract": "c d"}\n' * 20),
}


def prepare(kind, folder, keys):
    settings = {f"data.{key}": value for key, value in keys.items()} | {"run.dir": folder}
    kind_for(RawConfig(ROOT / f"configs/{kind}.toml", settings)).job(Inputs(folder))
    [prepared] = folder.glob("prepared/*-*/prepared.json")
    return prepared.read_text()


@pytest.mark.parametrize("case", DOUBTFUL)
def test_the_lines_of_each_reading_settle_the_question_in_their_own_way(case, save, tmp_path):
    kind, content = DOUBTFUL[case]
    keys = {"path": str(save(content, "data"))}
    with pytest.raises(Question) as asked:
        prepare(kind, tmp_path / "asked", keys)
    pasted = [tomllib.loads(block) for block in str(asked.value).split("\n\n")[1:]]
    results = [prepare(kind, tmp_path / str(number), keys | answer) for number, answer in enumerate(pasted)]
    assert len(set(results)) == len(results) > 1
    with pytest.raises(Question):
        kind_for(RawConfig(ROOT / f"configs/{kind}.toml", {"data.path": keys["path"]})).require_inputs(tmp_path / "new")


def test_a_users_text_stays_text_in_the_lines_to_paste():
    name = 'a"\n[run]\\\x7f\u2028é'
    assert tomllib.loads("\n".join(key_lines({"label": name, "ignore": [name, 2]}))) == {
        "label": name,
        "ignore": [name, 2],
    }


@pytest.mark.parametrize("command", [["inspect"], ["plan", "-n", 2], ["submit", "--dry-run"]])
def test_commands_ask_before_a_job_is_queued(command, save, tmp_path):
    path = save(DOUBTFUL["two labels"][1], "data.csv")
    asked = cli(*command, ROOT / "configs/logreg.toml", f"--set=data.path={path}", cwd=tmp_path, code=65)
    assert '\n    label = "left"\n' in asked.err


def test_init_spells_the_schema_out(save, tmp_path):
    rows = lines(lambda i: f'2024-01-{i + 1:02},"$1,{100 + i}",{i % 3},{"ab"[i % 2]},{i % 2}')
    save('date,amount,store_id,"a ""plan""",churned\n' + rows, "data.csv")
    cli("init", "logreg", "--data", "data.csv", cwd=tmp_path)
    assert tomllib.loads((tmp_path / "logreg.toml").read_text())["data"] == {
        "path": "data.csv",
        "label": "churned",
        "time": "date",
        "numeric": ["amount"],
        "dates": ["date"],
        "categorical": ["store_id", 'a "plan"'],
    }
    cli("train", "logreg.toml", cwd=tmp_path)


def test_init_leaves_a_question_in_the_config(save, tmp_path):
    save(DOUBTFUL["two labels"][1], "data.csv")
    assert "settle" in cli("init", "mlp", "--data", "data.csv", cwd=tmp_path).out
    config = tmp_path / "mlp.toml"
    config.write_text(config.read_text().replace('# label = "team"', 'label = "team"'))
    assert 'label "team"' in cli("train", config, "--set=train.epochs=1", cwd=tmp_path).err
