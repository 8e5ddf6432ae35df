"""Names the files that would pass for an edge list, and are none."""

import logging

from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.head import Head
from mpi_ps.data.files.paths import plain_suffix
from mpi_ps.data.files.rows import is_number, shown
from mpi_ps.data.questions import Reading

log = logging.getLogger(__name__)


def _is_metis(head: Head) -> bool:
    """After a line of sizes, line n lists the neighbours of node n, and each of them lists n."""
    lines = [line.split() for line in head.sample.text[:1000] if not line.startswith("%")]
    if not (
        len(lines) > 2
        and 2 <= len(lines[0]) <= 4
        and all(word.isdecimal() and len(word) < 12 for line in lines for word in line)
    ):
        return False
    listed = {(node, int(word)) for node, line in enumerate(lines[1:], 1) for word in line}
    seen = [(a, b) for a, b in listed if b < len(lines) - 1]
    sized = len(listed) == 2 * int(lines[0][1]) if head.sample.whole and len(lines) < 999 else len(seen) > 20
    return (
        plain_suffix(head.sample.path) in (".graph", ".metis") and len({len(line) for line in lines if line}) > 1
    ) or (sized and bool(seen) and all((b, a) in listed for a, b in seen))


def _is_matrix(head: Head) -> bool:
    body, width = head.body, head.width
    if width > 3 and head.names[1:] and head.names[1 : len(body) + 1] == head.values(0)[: width - 1]:
        return len(body) < width and all(is_number(field) for row in body for field in row[1:])
    if width < 3 or not all(len(row) == width and all(map(is_number, row)) for row in body):
        return False
    if len(body) != width:
        return width > max(len(body), 8) and not head.sample.whole
    hollow = all(float(row[i].replace(",", ".")) == 0 for i, row in enumerate(body))
    return (
        hollow
        or body == [list(column) for column in zip(*body, strict=True)]
        or {field for row in body for field in row} <= {"0", "1"}
    )


def are_triples(head: Head) -> bool:
    if head.width != 3 or head.names:
        return False
    first, middle, last = (set(head.values(i)) for i in range(3))
    if any(map(is_number, middle)) or middle & (first | last) or len(middle) > len(last):
        return False
    lengths = {len(name) for name in first | last}
    return not any(map(is_number, last)) or (len(lengths) == 1 and min(lengths) > 4 and all(map(str.isdecimal, last)))


def refuse_lookalikes(head: Head) -> None:
    """`data.columns` overrules each of these."""
    if _is_metis(head):
        raise head.error(
            "this looks like a METIS file, whose line n lists the neighbours of node n; drop its first line, start "
            'each other with its number, and set data.format = "adjacency". If it is an edge list, set data.columns'
        )
    if _is_matrix(head):
        raise head.error(
            "this looks like a dense adjacency matrix; save it with scipy.io.mmwrite as a sparse one, or give that "
            'to mpi_ps.fit. If a header names its columns, set data.format = "grid". If it is an edge list, set '
            "data.columns"
        )
    if are_triples(head):
        raise head.error(
            "the rows look like triples of head, relation and tail; triples.toml trains on those, and data.columns = "
            "[1, 3] links heads to tails and ignores the relations. If the second column is the target, "
            "set data.columns = [1, 2]"
        )


def ask_about_comments(head: Head, settings: DelimitedSettings) -> None:
    """Ids such as #python may be meant, where rows like the others start with them."""
    sample = head.sample
    is_told = "comments" in settings.model_fields_set
    if is_told or not (sample.dialect and sample.dialect.separator and sample.lines) or head.is_numeric(0):
        return
    for number, line in enumerate(sample.text[sample.lines[0] :], sample.lines[0] + 1):
        cells = line.split(sample.dialect.separator)
        if (
            len(cells) == head.width > 1
            and line[0] in sample.dialect.comments
            and line[1:2].isalnum()
            and " " not in cells[0]
        ):
            marks = sample.dialect.comments
            readings = [
                Reading("Such lines are rows", {"comments": ""}),
                Reading("They are comments", {"comments": marks}),
            ]
            raise head.ask(f"line {number} starts with {shown(cells[0])}, which could be an id", readings)


def ask_about_first_row(head: Head) -> None:
    first, ids = head.body[0], {field for row in head.body[1:] for field in row[:2]}
    if head.titles or head.header is not None or not ids or not ids.isdisjoint(first[:2]):
        return
    place = head.sample.place(0)
    if first == [*map(str, range(len(first)))] and head.sample.dialect and head.sample.dialect.separator:
        readings = [Reading("It is a header", {"header": True}), Reading("It is an edge", {"header": False})]
        raise head.ask("the first row could be an edge, or the header that pandas writes", readings)
    if not any(map(is_number, first)):
        log.info(f"{place}: read as an edge, not as a header (data.header = true overrides)")
