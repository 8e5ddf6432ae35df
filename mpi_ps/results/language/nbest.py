"""Rescores a Moses n-best list: the language model's score becomes one more feature, and the list is sorted again."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, tee
from pathlib import Path
from typing import NamedTuple

from mpi_ps.data.files.text import read_lines
from mpi_ps.errors import DataError
from mpi_ps.results.language.moses import ID, FeatureValues, Hypothesis, parse_features, read_hypotheses
from mpi_ps.results.language.reweighing import Reweighing
from mpi_ps.results.language.scorer import SentenceInput, TextScorer


class _RescoredLine(NamedTuple):
    fields: list[str]
    total: float  # With all its digits, which the field lacks.


def read_weights(path: Path) -> FeatureValues:
    """Reads plain numbers, lines such as `LM0= 0.5`, or the [weight] section of a moses.ini."""
    lines = [(number, line.partition("#")[0].strip()) for number, line in read_lines(path)]
    has_sections = any(line.startswith("[") for _, line in lines)
    in_weights = not has_sections
    weights: FeatureValues = defaultdict(list)
    for number, line in lines:
        if line.startswith("["):
            in_weights = line.lower() == "[weight]"
        elif in_weights:
            words = line.replace("=", "= ").split()
            for name, values in parse_features(words, f"{path}:{number}").items():
                weights[name] += values
    return dict(weights)


def rescore(model: TextScorer, path: Path, name: str, weights: FeatureValues | float) -> Iterator[list[list[str]]]:
    """Yields the fields of each id's hypotheses, best first.

    `name` names the new feature. `weights` has the weights of all the features, or is that of the new one alone.
    """
    lines = _rescored_lines(model, path, name, weights)
    for _, group in groupby(lines, key=lambda line: line.fields[ID]):
        best_first = sorted(group, key=lambda line: -line.total)
        yield [line.fields for line in best_first]


def _rescored_lines(
    model: TextScorer,
    path: Path,
    name: str,
    weights: FeatureValues | float,
) -> Iterator[_RescoredLine]:
    weighing = Reweighing(weights) if isinstance(weights, dict) else weights
    hypotheses, to_score = tee(read_hypotheses(path, model.reading.encoding))
    values = _log_probabilities(model, path, to_score)
    for value, hypothesis in zip(values, hypotheses, strict=True):
        has_names = hypothesis.has_feature_names()
        hypothesis.add_feature(name if has_names else None, value)
        if isinstance(weighing, Reweighing):
            total = weighing.total(hypothesis, has_names)
        else:
            total = hypothesis.total() + weighing * value
        hypothesis.set_total(total)
        yield _RescoredLine(hypothesis.fields, total)


def _log_probabilities(model: TextScorer, path: Path, hypotheses: Iterator[Hypothesis]) -> Iterator[float]:
    """The new feature of each hypothesis. It is a natural logarithm, as those of Moses are."""
    sentence_features = model.features_beside(path)
    vocabulary = model.known_words()

    def as_input(hypothesis: Hypothesis) -> SentenceInput:
        words = hypothesis.words(vocabulary)
        if sentence_features is None:
            return words, None
        sentence_id = hypothesis.fields[ID]
        if not sentence_id.isdecimal() or int(sentence_id) >= len(sentence_features):
            raise DataError(
                f"{hypothesis.place}: no row of features for id {sentence_id}; give one for each id, from 0"
            )
        return words, sentence_features[int(sentence_id)]

    for scores in model.score_all(map(as_input, hypotheses)):
        for word_scores in scores.by_sentence(model.weight):
            yield word_scores.sum()
