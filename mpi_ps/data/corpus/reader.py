"""Gives each rank its share of the text."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mpi_ps.data.corpus.rules import lacks_spaces, marked_words
from mpi_ps.data.corpus.settings import CorpusSettings, WordTextSettings
from mpi_ps.data.corpus.text_field import TextField, has_fields
from mpi_ps.data.files.paths import FileRange, share_of_files, without_empty
from mpi_ps.data.files.rows import shown
from mpi_ps.data.files.text import decoded, next_break, read_chunks
from mpi_ps.data.questions import Reading, question


class TextReader:
    """Of plain text, or of one field of a table."""

    def __init__(self, paths: list[Path], settings: CorpusSettings) -> None:
        self.paths = paths
        self.encoding = settings.encoding
        self.rules = settings.rules
        filled = without_empty(paths)
        is_table = filled and has_fields(filled[0], self.encoding, settings.text, self.rules.errors)
        self.field = TextField(paths, self.encoding, settings.text) if is_table else None
        if isinstance(settings, WordTextSettings) and filled:
            self._ask_about_words(settings, f"{filled[0]}:1")

    def _ask_about_words(self, settings: WordTextSettings, place: str) -> None:
        text = self.opening()
        if settings.characters is None and lacks_spaces(text):
            readings = [
                Reading("Each character is a word", {"characters": True}),
                Reading("Words are what stands between spaces", {"characters": False}),
            ]
            doubt = "this text has hardly any spaces between its words; a segmenter such as jieba would add them"
            raise question(place, doubt, readings)
        if settings.punctuation is None and (marked := marked_words(text)):
            readings = [
                Reading("It is raw text, of which only the words count", {"punctuation": "drop", "lowercase": True}),
                Reading("Each mark is a word", {"punctuation": "split"}),
                Reading("The marks belong to the words", {"punctuation": "keep"}),
            ]
            raise question(place, f"many words have punctuation attached, such as {shown(marked[0])}", readings)

    def file_ranges(self, rank: int = 0, ranks: int = 1) -> list[FileRange]:
        if self.field:
            return self.field.head.file_ranges(rank, ranks)
        return share_of_files(self.paths, rank, ranks, partial(next_break, encoding=self.encoding, whole_lines=False))

    def chunks(self, file_range: FileRange) -> Iterator[tuple[int, bytes]]:
        if self.field:
            return self.field.chunks(file_range)
        return read_chunks(file_range, self.encoding, whole_lines=False, errors=self.rules.errors)

    def words(self, file_range: FileRange) -> Iterator[tuple[int, bytes]]:
        return ((line, self.rules.apply_to_bytes(chunk)) for line, chunk in self.chunks(file_range))

    def opening(self) -> str:
        chunks = (chunk.strip() for file_range in self.file_ranges() for _, chunk in self.chunks(file_range))
        return decoded(next(filter(None, chunks), b""))
