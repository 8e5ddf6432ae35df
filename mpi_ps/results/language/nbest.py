"""Rescores Moses n-best lists: `id ||| hypothesis ||| features ||| total`, and any further fields."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, tee
from pathlib import Path

from mpi_ps.base.arrays import Array
from mpi_ps.data.text import read_lines, shown
from mpi_ps.errors import DataError
from mpi_ps.results.language.scorer import Scorer, tokenise

Named = dict[str, list[float]]


def _number(word: str, place: str) -> float:
    try:
        if math.isfinite(value := float(word)):
            return value
    except ValueError:
        pass
    raise DataError(f"{place}: {shown(word)} is not a finite number; correct the line")


def _named(words: list[str], place: str) -> Named:
    """Values by the name before them (`LM0=`, or `lm:` in older lists); "" where there is none."""
    values: Named = defaultdict(list)
    name = ""
    for word in words:
        if word.endswith(("=", ":")):
            name = word[:-1]
        else:
            values[name].append(_number(word, place))
    return values


def read_weights(path: Path) -> Named:
    """Plain numbers, lines such as `LM0= 0.5`, or the [weight] section of a moses.ini."""
    lines = [(number, line.partition("#")[0].strip()) for number, line in read_lines(path)]
    weights: Named = defaultdict(list)
    inside = not any(line.startswith("[") for _, line in lines)
    for number, line in lines:
        if line.startswith("["):
            inside = line.lower() == "[weight]"
        elif inside:
            for name, values in _named(line.replace("=", "= ").split(), f"{path}:{number}").items():
                weights[name] += values
    return dict(weights)


@dataclass
class Hypothesis:
    place: str
    fields: list[str]

    def add(self, name: str, value: float, weights: Named | float) -> float:
        """Appends the feature, and returns the new total."""
        named = any(word.endswith(("=", ":")) for word in self.fields[2].split())
        self.fields[2] = f"{self.fields[2]} {f'{name}= ' * named}{value:.6g}".strip()
        if not isinstance(weights, dict):
            total = _number(self.fields[3], self.place) + weights * value
        else:
            features = _named(self.fields[2].split(), self.place)
            if "" in weights or not named:
                features = {"": [_number(word, self.place) for word in self.fields[2].split() if word[-1] not in "=:"]}
                weights = {"": [weight for own in weights.values() for weight in own]}
            for key, values in features.items():
                if len(weights.get(key, ())) != len(values):
                    what = f"feature {key} has" if key else "with the new feature there are"
                    raise DataError(
                        f"{self.place}: {what} {len(values)} values and {len(weights.get(key, ()))} weights; "
                        "correct the weights"
                    )
            total = sum(w * v for key, values in features.items() for w, v in zip(weights[key], values, strict=True))
        self.fields[3] = f"{total:.6g}"
        return total


def _read(path: Path, encoding: str) -> Iterator[Hypothesis]:
    seen, last = set(), None
    for number, line in read_lines(path, encoding):
        fields = [field.strip(" \t") for field in line.split("|||")]
        if not any(fields):
            continue
        if len(fields) < 4:
            raise DataError(f"{path}:{number}: expected id ||| hypothesis ||| features ||| total; correct the line")
        if fields[0] != last and fields[0] in seen:
            raise DataError(f"{path}:{number}: the hypotheses of id {fields[0]} are not together; sort the list by id")
        seen.add(last := fields[0])
        yield Hypothesis(f"{path}:{number}", fields)
    if not seen:
        raise DataError(f"{path}: no hypotheses found; give a Moses n-best list")


def rescore(model: Scorer, path: Path, name: str, weights: Named | float) -> Iterator[list[list[str]]]:
    """Yields each id's hypotheses, best first. The feature is a natural logarithm, like Moses' own."""
    features = model.features_beside(path)

    def inputs(hypothesis: Hypothesis) -> tuple[list[str], Array | None]:
        number = hypothesis.fields[0]
        if features is not None and not (number.isdecimal() and int(number) < len(features)):
            raise DataError(f"{hypothesis.place}: no row of features for id {number}; give one for each id, from 0")
        return tokenise(hypothesis.fields[1]), None if features is None else features[int(number)]

    hypotheses, again = tee(_read(path, model.reading.encoding))
    values = (own.sum() for scores in model.score_all(map(inputs, again)) for own in scores.by_sentence(model.weight))
    totals = (
        (hypothesis.add(name, value, weights), hypothesis.fields)
        for hypothesis, value in zip(hypotheses, values, strict=True)
    )
    for _, group in groupby(totals, lambda pair: pair[1][0]):
        yield [fields for _, fields in sorted(group, key=lambda pair: -pair[0])]
