"""Word vectors."""

from functools import cached_property

from mpi_ps.data.corpus.rules import TextRules
from mpi_ps.results.embeddings.model import Embeddings


class WordVectors(Embeddings):
    """An unknown word is read by the rules of the training text, so "Oak," may find "oak"."""

    @cached_property
    def _rules(self) -> TextRules:
        data = self.origin.config["data"]
        return TextRules(lowercase=data.get("lowercase"), punctuation=data.get("punctuation") or "keep")

    def id_for(self, name: object) -> str:
        word = str(name)
        if word in self.index or not self._rules.changed:
            return word
        return self._rules.word(word)
