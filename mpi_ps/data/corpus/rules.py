"""How raw text is cut into words, in training and in queries alike."""

import re
import unicodedata
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Literal

from mpi_ps.data.files.text import decoded

# The scripts that put no spaces between words: Thai, Lao, Khmer, Japanese and Chinese, with their marks.
UNSPACED = re.compile("[\u0e00-\u0eff\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff0f\uff1a-\uff1f]")
LONGEST_WORD = 6  # On average, in such a script.


def lacks_spaces(text: str) -> bool:
    characters = len(UNSPACED.findall(text))
    return 2 * characters > len(text) and characters > LONGEST_WORD * len(text.split())


def marked_words(text: str) -> list[str]:
    """Those that are other words with a mark attached, if they are a tenth of all."""
    words = sorted(set(text.split()))
    marked = [word for word in words if word[-1] in ',.;:!?)"”' and word[:-1].lstrip('("“').isalnum()]
    return marked if len(marked) > max(3, len(words) / 10) else []


@cache
def punctuation() -> re.Pattern[str]:
    """A mark, but not one within a word such as don't, e-mail or 3.14, nor that of </s>."""
    marks = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "P")
    return re.compile(rf"[{re.escape(marks)}`](?!(?<=\w['’_-])\w|(?<=\d[.,])\d|(?<=</)s>)")


@dataclass(frozen=True)
class TextRules:
    lowercase: bool = False
    punctuation: Literal["keep", "split", "drop"] = "keep"
    errors: Literal["strict", "replace"] = "strict"
    characters: bool = False

    @property
    def changed(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value != getattr(TextRules, key)}

    @property
    def changes_text(self) -> bool:
        return self.lowercase or self.characters or self.punctuation != "keep"

    def apply(self, text: str) -> str:
        text = text.lower() if self.lowercase else text
        text = UNSPACED.sub(r" \g<0> ", text) if self.characters else text
        if self.punctuation == "keep":
            return text
        return punctuation().sub(r" \g<0> " if self.punctuation == "split" else " ", text)

    def apply_to_bytes(self, text: bytes) -> bytes:
        if not self.changes_text:
            return text
        return self.apply(decoded(text)).encode(errors="surrogateescape")

    def word(self, query: str) -> str:
        """What training would have made of it, if that is one word and any marks around it."""
        words = [word for word in self.apply(query).split(" ") if word]
        words = [word for word in words if not punctuation().fullmatch(word)] if len(words) > 1 else words
        return words[0] if len(words) == 1 else query


AS_WRITTEN = TextRules()
