"""How text is read."""

from typing import Annotated, Literal

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import Count, Formerly
from mpi_ps.data.corpus.rules import AS_WRITTEN, TextRules
from mpi_ps.data.files.text import TextSettings
from mpi_ps.errors import DataError


class CorpusSettings(TextSettings):
    path: str | list[str]
    """A sentence or paragraph on each line: files, globs or folders of parts; or a folder from `mpi-ps prepare`."""
    text: str | None = None
    """The field that has the text, in JSON Lines, Parquet or CSV. Unset, one named text, or the only one with any."""
    min_count: Count = 5
    """Rarer words are left out of the vocabulary."""
    max_vocabulary: Count | None = None
    """Keeps only this many of the commonest words."""

    @property
    def rules(self) -> TextRules:
        return AS_WRITTEN

    def vocabulary_size(self, counts: Array) -> int:
        """Of words sorted by falling count."""
        if not (size := int((counts >= self.min_count).sum())):
            raise DataError(
                f"{self.path}: the vocabulary is empty, as no word occurs data.min_count = {self.min_count} times "
                f"(the commonest occurs {counts.max()}); lower data.min_count or give more text"
            )
        return min(size, self.max_vocabulary or size)


class WordTextSettings(CorpusSettings):
    lowercase: bool = False
    """Lowers the letters of the text, and of queries."""
    punctuation: Annotated[Literal["keep", "split", "drop"] | None, Formerly("keep")] = None
    """Whether a mark stays on its word, is a word itself, or is left out. One inside don't, e-mail or 3.14 stays.
    Unset, marks stay, and text with many of them on its words is asked about."""
    errors: Literal["strict", "replace"] = "strict"
    """Whether a byte that is not valid text ends the job, or becomes U+FFFD."""
    characters: Annotated[bool | None, Formerly(False)] = None
    """Whether each character of Chinese, Japanese or Thai is a word. Unset, text that lacks spaces is asked about."""

    @property
    def rules(self) -> TextRules:
        return TextRules(self.lowercase, self.punctuation or "keep", self.errors, bool(self.characters))
