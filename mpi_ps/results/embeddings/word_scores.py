"""Scores word vectors on similarity and analogy files.

Letter case is ignored. Of the spellings of a word, such as "oak" and "Oak", the commonest stands for all.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, runs_from, starts_of, unit_length
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.header import Form
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.search import NO_ROW, Exclusions, Ranker, exclude_by_key
from mpi_ps.results.embeddings.vectors import NamedVectors, dots
from mpi_ps.results.parts import collect_parts

MIN_PAIRS = 3  # The correlation of two pairs is always 1 or -1.
QUESTION_WORDS = 4
GIVEN_WORDS = 3  # The last word of a question is its answer.


def _rows_by_word(ids: list[str]) -> dict[str, int]:
    """The first row of each word, in lower case."""
    return {ids[row].lower(): row for row in reversed(range(len(ids)))}


def similarity(model: NamedVectors, path: Path, settings: DelimitedSettings) -> dict[str, float]:
    """Spearman's correlation between the file's scores and the cosines, over pairs whose words both have vectors."""
    from scipy.stats import spearmanr  # Slow to import, which only scoring should pay.

    row_of = _rows_by_word(model.ids)
    first_rows = []
    second_rows = []
    scores = []
    total = 0
    for first, second, score in _read_scored_pairs(path, settings):
        total += 1
        if first in row_of and second in row_of:
            first_rows.append(row_of[first])
            second_rows.append(row_of[second])
            scores.append(score)
    known = len(scores)
    if known < MIN_PAIRS:
        raise DataError(f"{path}: only {known} of {total} pairs have vectors; give lines of two words and a score")

    first_vectors = unit_length(model.vectors[first_rows])
    second_vectors = unit_length(model.vectors[second_rows])
    correlation, _ = spearmanr(scores, dots(first_vectors, second_vectors))
    return {"similarity": float(correlation), "pairs": known, "pairs_unknown": total - known}


def _read_scored_pairs(path: Path, settings: DelimitedSettings) -> Iterator[tuple[str, str, float]]:
    """Two words in lower case, and the first number after them."""
    file = Tabular(files_of(str(path)), settings, Form(0, _has_no_score))
    for rows in file.all_rows():
        first_column = min(file.columns) if len(file.columns) > 2 else 0
        for row in range(len(rows)):
            fields = rows.strings(row)[first_column:]
            score = _first_number(fields[2:])
            if not math.isfinite(score):
                raise rows.error(row, "expected two words and a score; correct or remove the line")
            yield fields[0].lower(), fields[1].lower(), score


def _has_no_score(fields: list[str]) -> bool:
    return not any(map(is_number, fields[2:]))


def _first_number(fields: list[str]) -> float:
    for field in fields:
        if is_number(field):
            return float(field.replace(",", "."))
    return math.nan


def analogies(
    model: NamedVectors,
    path: Path,
    settings: DelimitedSettings,
    limit: int,
    ranks: Ranks,
) -> dict[str, float]:
    """The share of `a b c d` lines where d is nearest to b - a + c among the `limit` commonest other words."""
    words = model.ids[:limit]
    row_of = _rows_by_word(words)
    questions = _read_questions(path, settings, row_of)
    known = np.array([question for question in questions if NO_ROW not in question])
    if not len(known):
        raise DataError(f"{path}: none of its {len(questions)} questions has vectors for all four words")

    commonest_spelling = np.array([row_of[word.lower()] for word in words])
    ranker = _analogy_ranker(unit_length(model.vectors[:limit]), commonest_spelling, ranks)

    def count_right(part: Array) -> int:
        best_rows, _ = ranker.best(part[:, :GIVEN_WORDS], 1)
        guesses = best_rows[:, 0]
        right = (guesses != NO_ROW) & (commonest_spelling[guesses] == part[:, GIVEN_WORDS])
        return int(right.sum())

    parts = []
    for share in np.array_split(known, ranks.size):  # A usual file is too short to give every rank a full part.
        parts += ranker.parts(share)
    right_answers = sum(collect_parts(ranks, count_right, parts, "answering analogies"))
    return {
        "analogy": right_answers / len(known),
        "questions": len(known),
        "questions_unknown": len(questions) - len(known),
    }


def _read_questions(path: Path, settings: DelimitedSettings, row_of: dict[str, int]) -> list[list[int]]:
    """The rows of each question's words."""
    # A line that starts with a colon names a section, and is skipped as a comment is.
    settings = settings.model_copy(update={"comments": settings.comments + ":"})
    form = Form(QUESTION_WORDS, lambda fields: len(fields) != QUESTION_WORDS)
    file = Tabular(files_of(str(path)), settings, form)
    questions = []
    for rows in file.all_rows():
        for row in range(len(rows)):
            words = rows.strings(row)
            if len(words) != QUESTION_WORDS:
                raise rows.error(row, "expected four words, or a section that starts with a colon; correct the line")
            questions.append([row_of.get(word.lower(), NO_ROW) for word in words])
    return questions


def _analogy_ranker(unit_vectors: Array, commonest_spelling: Array, ranks: Ranks) -> Ranker:
    """A query is the rows of (a, b, c). It leaves out every spelling of these three words."""
    # The spellings of the word in row r are spellings[starts[r] : starts[r + 1]].
    spellings = np.argsort(commonest_spelling, kind="stable")
    spelling_counts = np.bincount(commonest_spelling)
    starts = starts_of(spelling_counts)

    def query_vectors(queries: Array) -> Array:
        a, b, c = queries.T
        return unit_vectors[b] - unit_vectors[a] + unit_vectors[c]

    def exclusions(queries: Array) -> Exclusions:
        given = queries.ravel()
        counts = spelling_counts[given]
        rows = spellings[runs_from(starts[given], counts)]
        query_numbers = np.arange(len(queries))
        query_of_row = query_numbers.repeat(GIVEN_WORDS).repeat(counts)
        return exclude_by_key(query_numbers, query_of_row, rows)

    return Ranker.in_memory(unit_vectors, query_vectors, exclusions, ranks)
