"""Formats that are not read, and that would pass for one that is. Each is refused by its name, with a way out."""

import re
from pathlib import Path

from mpi_ps.data.files.paths import plain_suffix
from mpi_ps.errors import DataError

OPENING_CHARACTERS = 4000


def _by_networkx(reader: str) -> str:
    return f"convert it with NetworkX's {reader} and write_weighted_edgelist, or give that graph to mpi_ps.fit"


_FORMATS = {  # What its first lines hold, and the way out.
    "a Pajek": (r"(?im)^\*(vertices|network)\b", _by_networkx("read_pajek")),
    "a GML": (r"(?m)^[ \t]*graph\s*\[", _by_networkx("read_gml")),
    "a GraphML": (r"<graphml\b", _by_networkx("read_graphml")),
    "a GEXF": (r"<gexf\b", _by_networkx("read_gexf")),
    "a Graphviz": (r"(?m)^[ \t]*(strict )?(di)?graph\b[^\n]*\{\s*($|\S+\s*-[->])", _by_networkx("nx_pydot.read_dot")),
    "a DIMACS": (r"(?m)^p (sp|edge|col|max) \d+ \d+$", "keep its a or e lines, and set data.columns = [2, 3]"),
    "a JSON": (
        r'\A\s*(\[\s*[\[{]|\{\s*"[^"\n]*"\s*:)',
        f"write an object on each line, as jq -c '.[]' does; for a graph, {_by_networkx('node_link_graph')}",
    ),
    "a Turtle": (r"(?im)^@?(prefix\s+\S*:|base)\s*<", "convert it to N-Triples, as rdflib's rdfpipe -o nt does"),
    "an ARFF": (r"(?im)^@relation\s", "save it as CSV, with Weka, or with SciPy's loadarff and pandas"),
    "a Vowpal Wabbit": (
        r"\A(-?[\d.]+( [\d.]+){0,2} ('?\S*)?\|\w*(:[\d.]+)? [^\s|]+( \|?[^\s|]+| \|\w+)*[ ]?\n){2}",
        "take out the namespaces and write each feature as name:value, which is LIBSVM, and set data.hash_features",
    ),
}


def refuse_foreign(path: Path, opening: str) -> None:
    if plain_suffix(path) in (".csv", ".tsv"):  # Their cells may quote anything.
        return
    for name, (pattern, way_out) in _FORMATS.items():
        if re.search(pattern, opening[:OPENING_CHARACTERS]):
            raise DataError(f"{path}:1: this is {name} file, which is not read; {way_out}")
