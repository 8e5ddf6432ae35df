"""The lines of a Moses n-best list: `id ||| hypothesis ||| features ||| total`, and any further fields."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpi_ps.data.files.rows import shown
from mpi_ps.data.files.text import read_lines
from mpi_ps.errors import DataError
from mpi_ps.results.language.scorer import tokenise

FeatureValues = dict[str, list[float]]  # The values or the weights of each feature, by its name.

UNNAMED = ""  # The name of values that have none before them.
NAME_ENDINGS = ("=", ":")  # A name is written as `LM0=`, or as `lm:` in older lists.
SEGMENT_MARK = re.compile(r"\|\d+-\d+(,[^|]*)?\|")

# The fields of a line.
ID = 0
TEXT = 1
FEATURES = 2
TOTAL = 3


def parse_number(word: str, place: str) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(f"{place}: {shown(word)} is not a finite number; correct the line")
    return value


def parse_features(words: list[str], place: str) -> FeatureValues:
    """Each number belongs to the last name before it."""
    values: FeatureValues = defaultdict(list)
    name = UNNAMED
    for word in words:
        if word.endswith(NAME_ENDINGS):
            name = word[:-1]
        else:
            values[name].append(parse_number(word, place))
    return values


@dataclass
class Hypothesis:
    place: str  # Its file and line, for messages.
    fields: list[str]

    def words(self, vocabulary: Container[str]) -> list[str]:
        """Without segment marks, and without the factors after a | unless the model knows the word with them."""
        tokens = [token for token in tokenise(self.fields[TEXT]) if not SEGMENT_MARK.fullmatch(token)]
        return [token if token in vocabulary else _without_factors(token) for token in tokens]

    def total(self) -> float:
        return parse_number(self.fields[TOTAL], self.place)

    def set_total(self, total: float) -> None:
        self.fields[TOTAL] = f"{total:.6g}"

    def has_feature_names(self) -> bool:
        return any(word.endswith(NAME_ENDINGS) for word in self.fields[FEATURES].split())

    def add_feature(self, name: str | None, value: float) -> None:
        label = "" if name is None else f"{name}= "
        self.fields[FEATURES] = f"{self.fields[FEATURES]} {label}{value:.6g}".strip()


def _without_factors(token: str) -> str:
    return token.partition("|")[0] or token  # A token may be a | itself.


def read_hypotheses(path: Path, encoding: str) -> Iterator[Hypothesis]:
    seen_ids = set()
    previous_id = None
    for number, line in read_lines(path, encoding):
        fields = [field.strip(" \t") for field in line.split("|||")]
        if not any(fields):
            continue
        place = f"{path}:{number}"
        if len(fields) <= TOTAL:
            raise DataError(f"{place}: expected id ||| hypothesis ||| features ||| total; correct the line")
        sentence_id = fields[ID]
        if sentence_id != previous_id and sentence_id in seen_ids:
            raise DataError(f"{place}: the hypotheses of id {sentence_id} are not together; sort the list by id")
        seen_ids.add(sentence_id)
        previous_id = sentence_id
        yield Hypothesis(place, fields)
    if not seen_ids:
        raise DataError(f"{path}: no hypotheses found; give a Moses n-best list")
