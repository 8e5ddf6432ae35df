"""Scores word vectors on similarity and analogy files. Letter case is ignored, and the commonest spelling stands."""

from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import chunks
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.header import Form
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.errors import DataError
from mpi_ps.results.embeddings.vectors import NamedVectors, dots, unit_length
from mpi_ps.results.parts import collect_parts


def _rows_by_word(ids: list[str]) -> dict[str, int]:
    return {word.lower(): row for row, word in reversed(list(enumerate(ids)))}


def _has_no_score(row: list[str]) -> bool:
    return not any(map(is_number, row[2:]))


def similarity(model: NamedVectors, path: Path, settings: DelimitedSettings) -> dict[str, float]:
    """Spearman's correlation between the file's scores and the cosines, over pairs whose words both have vectors."""
    from scipy.stats import spearmanr

    row_of, pairs, total = _rows_by_word(model.ids), [], 0
    head = Tabular(files_of(str(path)), settings, Form(0, _has_no_score))
    for rows in head.all_rows():
        for row in range(len(rows)):
            fields = rows.strings(row)[min(head.columns) if len(head.columns) > 2 else 0 :]
            score = next((float(field.replace(",", ".")) for field in fields[2:] if is_number(field)), np.nan)
            if not np.isfinite(score):
                raise rows.error(row, "expected two words and a score; correct or remove the line")
            total += 1
            pairs.append((row_of.get(fields[0].lower()), row_of.get(fields[1].lower()), score))
    if len(pairs := [pair for pair in pairs if None not in pair]) < 3:
        raise DataError(f"{path}: only {len(pairs)} of {total} pairs have vectors; give lines of two words and a score")
    first, second, scores = map(list, zip(*pairs, strict=True))
    cosines = dots(unit_length(model.vectors[first]), unit_length(model.vectors[second]))
    return {
        "similarity": float(spearmanr(scores, cosines)[0]),
        "pairs": len(pairs),
        "pairs_unknown": total - len(pairs),
    }


def analogies(
    model: NamedVectors, path: Path, settings: DelimitedSettings, limit: int, ranks: Ranks
) -> dict[str, float]:
    """The share of `a b c d` lines where d is nearest to b - a + c among the `limit` commonest other words."""
    row_of, questions = _rows_by_word(model.ids[:limit]), []
    sections = settings.model_copy(update={"comments": settings.comments + ":"})
    for rows in Tabular(files_of(str(path)), sections, Form(4, lambda row: len(row) != 4)).all_rows():
        for row in range(len(rows)):
            if len(fields := rows.strings(row)) != 4:
                raise rows.error(row, "expected four words, or a section that starts with a colon; correct the line")
            questions.append([row_of.get(word.lower(), -1) for word in fields])
    known = np.array([question for question in questions if min(question) >= 0])
    if not len(known):
        raise DataError(f"{path}: none of its {len(questions)} questions has vectors for all four words")
    vectors = unit_length(model.vectors[:limit])
    spelling = np.array([row_of[word.lower()] for word in model.ids[:limit]])
    others = np.flatnonzero(spelling != np.arange(len(spelling)))

    def answer(part: slice) -> int:
        a, b, c, d = known[part].T
        cosines = (vectors[b] - vectors[a] + vectors[c]) @ vectors.T
        for given in (a, b, c):
            cosines[np.arange(len(d)), given] = -np.inf
            cosines[:, others] = np.where(spelling[others] == given[:, None], -np.inf, cosines[:, others])
        return int((spelling[cosines.argmax(axis=1)] == d).sum())

    right = sum(collect_parts(ranks, answer, list(chunks(len(known), len(vectors) // 2)), "answering analogies"))
    return {"analogy": right / len(known), "questions": len(known), "questions_unknown": len(questions) - len(known)}
