"""Lines of RDF's N-Triples, as three fields between tabs."""

import re

from mpi_ps.data.files.paths import FileRange
from mpi_ps.errors import DataError

_NODE = rb"<[^\s<>]*>|_:[^\s<>]*[^\s<>.]"
_LITERAL = rb'"(?:[^"\\\n]|\\.)*+"(?:@[\w-]+|\^\^<[^\s<>]*>)?'
_TRIPLE = re.compile(rb"[ \t]*(%s)[ \t]*(<[^\s<>]*>)[ \t]*(?:(%s)|%s)[ \t]*\.[ \t]*(?:#.*)?" % (_NODE, _NODE, _LITERAL))


def is_ntriple(line: str) -> bool:
    return _TRIPLE.fullmatch(line.encode(errors="surrogateescape")) is not None


def as_fields(file_range: FileRange, first_line: int, chunk: bytes) -> bytes:
    """A literal, such as a name or a date, is no entity, so its line becomes empty."""
    lines = []
    for number, line in enumerate(chunk.split(b"\n"), first_line):
        triple = _TRIPLE.fullmatch(line)
        if not triple and line.lstrip()[:1] not in b"#":
            raise DataError(
                f"{file_range.place(number)}: this is no N-Triples line of three terms and a point; correct it"
            )
        lines.append(b"\t".join(triple.groups()) if triple and triple[3] else b"")
    return b"\n".join(lines)
