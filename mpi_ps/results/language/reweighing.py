"""Totals the features of a Moses n-best list by new weights.

Moses does not print every feature, so a line's total is more than its printed features explain. That remainder is
kept. Most often it is the penalty for unknown words, a whole multiple of a known unit.
"""

import logging
import math

from mpi_ps.errors import DataError
from mpi_ps.results.language.moses import (
    FEATURES,
    ID,
    NAME_ENDINGS,
    UNNAMED,
    FeatureValues,
    Hypothesis,
    parse_features,
    parse_number,
)

log = logging.getLogger(__name__)

UNKNOWN_WORD_FEATURE = "UnknownWordPenalty"
UNKNOWN_WORD_SCORE = 100.0  # What Moses takes off for each unknown word, before that feature's weight.

# Moses prints six digits, so a total may be this far from the sum of its printed terms.
ABSOLUTE_ROUNDING = 1e-3
RELATIVE_ROUNDING = 1e-5


def _is_sparse(name: str) -> bool:
    """A sparse feature may be absent from a line, or from the weights."""
    return "_" in name


class Reweighing:
    """Takes the hypotheses in the order of their list."""

    def __init__(self, weights: FeatureValues) -> None:
        self.weights = weights
        self.warned = False
        self.sentence_id = ""
        self.sentence_excess = 0.0  # What the first hypothesis's remainder has beyond whole unknown words.

    def total(self, hypothesis: Hypothesis, has_names: bool) -> float:
        """The new total of a hypothesis whose last feature is the new one. `has_names` is about the others."""
        if not has_names and set(self.weights) != {UNNAMED}:
            raise DataError(
                f"{hypothesis.place}: the features have no names, so named weights cannot be matched with them; "
                "give the weights as plain numbers in the list's order, or have Moses label the list"
            )
        features, weights = self._features_and_weights(hypothesis)
        *old_terms, new_term = _weighted_terms(features, weights, hypothesis.place)
        absent = weights.keys() - features.keys()
        unprinted = {name for name in absent if not _is_sparse(name) and any(weights[name])}

        old_total = hypothesis.total()
        magnitude = abs(old_total) + sum(map(abs, old_terms))
        rounding = ABSOLUTE_ROUNDING + RELATIVE_ROUNDING * magnitude
        explained = sum(old_terms)
        kept = self._part_to_keep(hypothesis, old_total - explained, rounding, unprinted)
        return explained + new_term + kept

    def _features_and_weights(self, hypothesis: Hypothesis) -> tuple[FeatureValues, FeatureValues]:
        """Both by the same names. If any weights are unnamed, all are matched with the values by their order."""
        words = hypothesis.fields[FEATURES].split()
        if UNNAMED not in self.weights:
            return parse_features(words, hypothesis.place), self.weights
        numbers = [word for word in words if not word.endswith(NAME_ENDINGS)]
        values = [parse_number(word, hypothesis.place) for word in numbers]
        weights = [weight for group in self.weights.values() for weight in group]
        return {UNNAMED: values}, {UNNAMED: weights}

    def _part_to_keep(self, hypothesis: Hypothesis, remainder: float, rounding: float, unprinted: set[str]) -> float:
        """The part of the remainder that comes from `unprinted`: the features with a weight and no value."""
        penalties = [name for name in unprinted if name.startswith(UNKNOWN_WORD_FEATURE)]
        others = sorted(unprinted.difference(penalties))
        penalty_weight = self.weights[penalties[0]][0] if penalties else 1
        per_unknown_word = UNKNOWN_WORD_SCORE * penalty_weight
        excess = math.remainder(remainder, per_unknown_word)
        if hypothesis.fields[ID] != self.sentence_id:
            self.sentence_id = hypothesis.fields[ID]
            self.sentence_excess = excess

        if abs(excess) <= rounding:  # Unknown words explain it all, so these are the decoder's weights.
            return remainder - excess
        if not unprinted:
            return 0.0
        if others:
            self._warn_once(hypothesis, f"all the rest is kept, for {', '.join(others)}")
            return remainder
        self._warn_once(hypothesis, "its unknown words are estimated from the rest")
        # Other weights shift the totals of one sentence's hypotheses by nearly the same amount.
        return per_unknown_word * round((remainder - self.sentence_excess) / per_unknown_word)

    def _warn_once(self, hypothesis: Hypothesis, consequence: str) -> None:
        if not self.warned:
            self.warned = True
            log.warning(f"{hypothesis.place}: these weights do not give the line's total; {consequence}")


def _weighted_terms(features: FeatureValues, weights: FeatureValues, place: str) -> list[float]:
    """Each value times its weight."""
    terms = []
    for name, values in features.items():
        default = [0.0] * len(values) if _is_sparse(name) else []
        feature_weights = weights.get(name, default)
        if len(feature_weights) != len(values):
            subject = "with the new feature there are" if name == UNNAMED else f"feature {name} has"
            raise DataError(
                f"{place}: {subject} {len(values)} values and {len(feature_weights)} weights; correct the weights"
            )
        terms += [weight * value for weight, value in zip(feature_weights, values, strict=True)]
    return terms
