"""Neighbours and analogies on small tables whose answers are known."""

import numpy as np
import pytest

from mpi_ps.data.prepared import join_names
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.search import MAX_COUNT
from mpi_ps.results.embeddings.source import ModelSource
from mpi_ps.results.embeddings.tables import Tables


def model_of(vectors):
    arrays = {"ids": join_names(vectors), "vectors": np.array(list(vectors.values()), np.float32)}
    return Embeddings(ModelSource(Tables(arrays), {"vectors": ["vectors"]}))


@pytest.fixture
def compass():
    return model_of({"east": [1, 0], "north": [0, 2], "west": [-3, 0], "south": [0, -1], "far east": [5, 0]})


def test_neighbours_leave_out_the_query_and_put_the_commoner_of_a_tie_first(compass):
    assert compass.neighbours("far east", 3) == [("east", 1), ("north", 0), ("south", 0)]
    assert dict(compass.all_neighbours(3)) == {name: compass.neighbours(name, 3) for name in compass}


def test_any_count_of_neighbours_may_be_asked_for(compass):
    assert compass.neighbours("east", 0) == []
    assert len(compass.neighbours("east", MAX_COUNT + 1)) == len(compass) - 1


def test_an_analogy_leaves_out_every_spelling_of_its_words_and_accepts_any_of_its_answer(tmp_path):
    model = model_of(
        {
            "man": [1, 0, 0],
            "woman": [0, 1, 0],
            "king": [1, 0, 1],
            "queen": [1, 0, -1],
            "apple": [0, 0, 1],
            "King": [-0.3, 1, 0.7],  # The nearest to woman - man + king.
            "Queen": [0, 1, 1],  # The next.
        }
    )
    questions = tmp_path / "questions.txt"
    questions.write_text(": family\nman woman king queen\nman woman king unknown\n")
    assert model.evaluate(analogies=questions) == {"analogy": 1, "questions": 1, "questions_unknown": 1}
    assert model.evaluate(analogies=questions, restrict=5)["analogy"] == 0
