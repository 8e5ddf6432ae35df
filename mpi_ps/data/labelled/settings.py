"""How labelled texts are read."""

from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.settings import Count, Share
from mpi_ps.data.corpus.rules import TextRules
from mpi_ps.data.files.dialect import DelimitedSettings

Column = Count | str
# The keys that do not change how a file's texts are read.
NOT_READING = ("path", "valid", "test", "valid_share", "min_count", "max_vocabulary")


class LabelledSettings(DelimitedSettings):
    path: str | list[str]
    """Lines with `__label__` words, or CSV, Parquet or JSON Lines: files, globs or folders of parts."""
    valid: str | list[str] | None = None
    """Validation texts. The best model by their loss is kept."""
    test: str | list[str] | None = None
    """Test texts."""
    valid_share: Share = 0.0
    """Without validation data: the share of the training data to set aside as that."""
    text: Column | list[Column] | None = None
    """A table's column of text, or several to join. Unset, one named text, or the only one with free text."""
    label: Column | None = None
    """Its column of labels. Unset, one with a known name, or the only one that could be it."""
    id: Column | None = None
    """The column that predictions keep. Unset, one named id; else they give the text's number."""
    list_separator: Annotated[str, Field(pattern=r"^[ -~]$")] = "|"
    """The character between several labels in a cell. A list needs none."""
    allow_unlabelled: bool = False
    """Whether a text may have no label, which `model.loss = "sigmoid"` learns from."""
    comments: str = ""
    """A table's lines that start with one of these characters are skipped."""
    min_count: Count = 1
    """Rarer words have no row of their own. Their n-grams still count."""
    max_vocabulary: Count = 2_000_000
    """Only so many of the commonest words have one."""
    lowercase: bool = False
    """Lowers the letters of the texts. fastText does not, so an exported model then needs lowered text."""
    punctuation: Literal["keep", "split", "drop"] = "keep"
    """Whether a mark stays on its word, as in fastText, is a word itself, or is left out."""
    errors: Literal["strict", "replace"] = "strict"
    """Whether a byte of plain text that is not valid ends the job, or becomes U+FFFD."""
    characters: bool = False
    """Whether each character of Chinese, Japanese or Thai is a word."""

    @property
    def rules(self) -> TextRules:
        return TextRules(self.lowercase, self.punctuation, self.errors, self.characters)
