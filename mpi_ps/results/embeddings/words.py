"""Word vectors."""

from functools import cached_property

from mpi_ps.data.corpus.rules import TextRules
from mpi_ps.results.embeddings.model import Embeddings


class WordVectors(Embeddings):
    """A query is read by the rules of the training text. A pair's score is its cosine."""

    @cached_property
    def _rules(self) -> TextRules:
        return TextRules(*map(self.origin.config["data"].get, ["lowercase", "punctuation"]))

    def id_for(self, name: object) -> str:
        return str(name) if str(name) in self.index or not self._rules.changed else self._rules.word(str(name))
