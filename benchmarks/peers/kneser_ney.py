"""An interpolated, modified Kneser-Ney model (Chen and Goodman 1998) in ARPA form. usage: TEXT ORDER OUT.arpa"""

import math
import sys
from collections import Counter, defaultdict
from pathlib import Path

from mpi_ps.data.files.text import read_lines

order = int(sys.argv[2])
counts: list[Counter] = [Counter() for _ in range(order + 1)]
for _, line in read_lines(Path(sys.argv[1])):
    words = ("<s>", *line.split(), "</s>")
    for end in range(2, len(words) + 1):
        counts[min(end, order)][words[max(0, end - order) : end]] += 1
for n in range(order, 1, -1):  # A shorter n-gram counts the different words that come before it.
    counts[n - 1].update(gram[1:] for gram in counts[n])

chances, spare = {(): 1 / len(counts[1])}, {}
for level in counts[1:]:
    seen = Counter(level.values())
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    discount = [0] + [min(k, max(0.1, k - (k + 1) * ratio * seen[k + 1] / seen[k])) for k in (1, 2, 3)]
    totals, removed = defaultdict(int), defaultdict(float)
    for gram, count in level.items():
        totals[gram[:-1]] += count
        removed[gram[:-1]] += discount[min(count, 3)]
    spare |= {context: removed[context] / total for context, total in totals.items()}
    for gram, count in level.items():
        chances[gram] = (count - discount[min(count, 3)]) / totals[gram[:-1]] + spare[gram[:-1]] * chances[gram[1:]]

counts[1]["<s>",], chances["<s>",] = 0, 1e-99
with Path(sys.argv[3]).open("w", encoding="utf-8") as out:
    out.write("\\data\\\n" + "".join(f"ngram {n}={len(counts[n])}\n" for n in range(1, order + 1)))
    for n in range(1, order + 1):
        out.write(f"\n\\{n}-grams:\n")
        for gram in counts[n]:
            backoff = f"\t{math.log10(spare[gram]):.6f}" if gram in spare else ""
            out.write(f"{math.log10(chances[gram]):.6f}\t{' '.join(gram)}{backoff}\n")
    out.write("\n\\end\\\n")
