import math

import pytest
from support import ROOT, errors

from mpi_ps import ConfigError
from mpi_ps.base.raw_config import RawConfig
from mpi_ps.kinds import kind_for
from mpi_ps.training.schedule import ScheduleSettings

LINE = ROOT / "configs" / "line.toml"


def load(*overrides, source=LINE):
    return kind_for(RawConfig(source, overrides)).config


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_config_is_valid(path):
    assert load(source=path).run.dir == f"runs/{path.stem}"


def test_overrides_take_the_type_of_their_key():
    config = load(
        "data.path=2024",
        "train.samples=5e7",
        "model.order=1",
        "data.directed=true",
        "checkpoint.every=37",
        "schedule.warmup=3",
    )
    assert (config.data.path, config.train.samples, config.model.order) == ("2024", 50_000_000, 1)
    assert (config.data.directed, config.checkpoint.every, config.schedule.kind) == (True, 37, "linear")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.dimm=3", "unknown key model.dimm; did you mean model.dim?"),
        ("modle.dim=3", "unknown key modle; did you mean model?"),
        ("train.lr=1", "did you mean optimizer.lr?"),
        ("train.engine=colums", "did you mean columns?"),
        ("model.kind=lien", "did you mean line?"),
        ("model.dim=0", "model.dim = '0': should be greater"),
        ("model.dim=1.5", "model.dim"),
        ("model.dim=99999999", "less than or equal to 16384"),
        ("model.order=3", "should be 1, 2 or 'both'"),
        ("optimizer.lr=nan", "finite"),
        ("checkpoint.every=soon", 'a time such as "30s"'),
        ("checkpoint.every=0", "positive number of steps"),
        ("data.path=", "data.path is not set"),
        ("dim", "section.key=value"),
        ("model.dim.x=1", "is a value, not a section"),
    ],
)
def test_a_bad_key_or_value_is_named_with_its_fix(override, message):
    with pytest.raises(ConfigError) as caught:
        load(override)
    assert message in str(caught.value)


def test_an_error_in_a_file_gives_its_line(tmp_path):
    path = tmp_path / "c.toml"
    path.write_bytes(b'\xef\xbb\xbf[model]\r\nkind = "line"\r\nnegative = 5\r\n')
    with pytest.raises(ConfigError, match=r"c.toml:3: unknown key model.negative; did you mean model.negatives"):
        load(source=path)
    path.write_text("a = " + "[" * 50_000)
    with pytest.raises(ConfigError, match="not valid"):
        load(source=path)


def test_a_bad_config_is_one_message_and_no_work_on_many_ranks(line):
    assert len(errors(line.train(3, code=2, model__dimm=3))) == 1
    assert not line.dir.exists()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"kind": "fixed"}, 2),
        ({"kind": "step", "every": 10, "gamma": 0.1}, 0.02),
        ({"kind": "exponential", "every": 10}, 2 / 2**2.5),
        ({"kind": "linear", "final": 0.2}, 1.6),
        ({"kind": "inverse", "gamma": 0.12, "power": 0.5}, 1),
        ({"kind": "inverse-t", "every": 25}, 1),
        ({"kind": "list", "points": [(10, 0.3), (25, 0.7), (26, 0.1)]}, 0.7),
        ({"kind": "cosine"}, 1 + math.cos(math.pi / 4)),
        ({"kind": "decay", "gamma": 0.01}, 2 / 3),
        ({"kind": "decay", "gamma": 0.01, "minimum": 0.9}, 0.9),
        ({"kind": "cosine", "warmup": 52}, 1),
    ],
)
def test_schedules_match_their_formulas(settings, expected):
    assert ScheduleSettings(**settings).rate(2, step=25, total_steps=100, examples_per_step=8) == pytest.approx(
        expected
    )
