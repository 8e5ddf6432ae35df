"""Rescores Moses n-best lists: `id ||| hypothesis ||| features ||| total`, and any further fields."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import groupby, tee
from pathlib import Path

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.rows import shown
from mpi_ps.data.files.text import read_lines
from mpi_ps.errors import DataError
from mpi_ps.results.language.scorer import TextScorer, tokenise

log = logging.getLogger(__name__)

Named = dict[str, list[float]]

UNKNOWN_WORD_SCORE = 100.0  # What Moses takes off for each; it never prints that feature.
_SEGMENT_MARK = re.compile(r"\|\d+-\d+(,[^|]*)?\|")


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


def _is_sparse(name: str) -> bool:
    return "_" in name


@dataclass
class Hypothesis:
    place: str
    fields: list[str]

    def words(self, vocabulary: Container[str]) -> list[str]:
        """Without segment marks, and without the factors after a | unless the model knows the word with them."""
        tokens = (token for token in tokenise(self.fields[1]) if not _SEGMENT_MARK.fullmatch(token))
        return [token if token in vocabulary else token.partition("|")[0] or token for token in tokens]

    def add(self, name: str, value: float, weights: "Reweighing | float") -> float:
        """Appends the feature, and returns the new total."""
        named = any(word.endswith(("=", ":")) for word in self.fields[2].split())
        self.fields[2] = f"{self.fields[2]} {f'{name}= ' * named}{value:.6g}".strip()
        if isinstance(weights, Reweighing):
            total = weights.total(self, named)
        else:
            total = _number(self.fields[3], self.place) + weights * value
        self.fields[3] = f"{total:.6g}"
        return total


class Reweighing:
    """Totals a list's features by new weights, and keeps the part of each total that no printed feature explains."""

    def __init__(self, weights: Named) -> None:
        self.weights, self.warned = weights, False
        self.first = "", 0.0  # An id, and what its first hypothesis has beyond whole unknown words.

    def _terms(self, hypothesis: Hypothesis, named: bool) -> tuple[list[tuple[float, float]], set[str]]:
        """(weight, value) pairs with the new feature last, and the weighted features that the list does not print."""
        words, weights, place = hypothesis.fields[2].split(), self.weights, hypothesis.place
        if not named and set(weights) != {""}:
            raise DataError(
                f"{place}: the features have no names, so named weights cannot be matched with them; give the weights "
                "as plain numbers in the list's order, or have Moses label the list"
            )
        features = _named(words, place)
        if "" in weights:
            features = {"": [_number(word, place) for word in words if word[-1] not in "=:"]}
            weights = {"": [weight for own in weights.values() for weight in own]}
        terms: list[tuple[float, float]] = []
        for key, values in features.items():
            own = weights.get(key, [0.0] * len(values) if _is_sparse(key) else [])
            if len(own) != len(values):
                what = f"feature {key} has" if key else "with the new feature there are"
                raise DataError(f"{place}: {what} {len(values)} values and {len(own)} weights; correct the weights")
            terms += zip(own, values, strict=True)
        return terms, {key for key in weights.keys() - features.keys() if not _is_sparse(key) and any(weights[key])}

    def _unlisted_part(self, hypothesis: Hypothesis, rest: float, rounding: float, unlisted: set[str]) -> float:
        penalties = [key for key in unlisted if key.startswith("UnknownWordPenalty")]
        unit = UNKNOWN_WORD_SCORE * (self.weights[penalties[0]][0] if penalties else 1)
        beyond = math.remainder(rest, unit)
        if hypothesis.fields[0] != self.first[0]:
            self.first = hypothesis.fields[0], beyond
        if abs(beyond) <= rounding:  # These are the decoder's weights.
            return rest - beyond
        if unlisted and not self.warned:
            self.warned, others = True, sorted(unlisted - set(penalties))
            kept = (
                f"all the rest is kept, for {', '.join(others)}"
                if others
                else "its unknown words are estimated from the rest"
            )
            log.warning(f"{hypothesis.place}: these weights do not give the line's total; {kept}")
        if len(unlisted) > len(penalties):
            return rest
        # Other weights shift the totals of one sentence's hypotheses by nearly the same amount.
        return unit * round((rest - self.first[1]) / unit) if penalties else 0.0

    def total(self, hypothesis: Hypothesis, named: bool) -> float:
        terms, unlisted = self._terms(hypothesis, named)
        *old, new = (weight * value for weight, value in terms)
        before = _number(hypothesis.fields[3], hypothesis.place)
        rounding = 1e-3 + 1e-5 * (abs(before) + sum(map(abs, old)))  # Moses prints six digits.
        return sum(old) + new + self._unlisted_part(hypothesis, before - sum(old), rounding, unlisted)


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


def rescore(model: TextScorer, path: Path, name: str, weights: Named | float) -> Iterator[list[list[str]]]:
    """Yields each id's hypotheses, best first. The feature is a natural logarithm, like Moses' own."""
    features, vocabulary = model.features_beside(path), model.known_words()
    totalling = Reweighing(weights) if isinstance(weights, dict) else weights

    def inputs(hypothesis: Hypothesis) -> tuple[list[str], Array | None]:
        number = hypothesis.fields[0]
        if features is not None and not (number.isdecimal() and int(number) < len(features)):
            raise DataError(f"{hypothesis.place}: no row of features for id {number}; give one for each id, from 0")
        return hypothesis.words(vocabulary), None if features is None else features[int(number)]

    hypotheses, again = tee(_read(path, model.reading.encoding))
    values = (own.sum() for scores in model.score_all(map(inputs, again)) for own in scores.by_sentence(model.weight))
    totals = (
        (hypothesis.add(name, value, totalling), hypothesis.fields)
        for hypothesis, value in zip(hypotheses, values, strict=True)
    )
    for _, group in groupby(totals, lambda pair: pair[1][0]):
        yield [fields for _, fields in sorted(group, key=lambda pair: -pair[0])]
