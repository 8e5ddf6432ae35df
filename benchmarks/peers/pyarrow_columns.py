"""Reads a table with pyarrow on one thread, and gives each column of text a dictionary."""

import sys

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

path = sys.argv[1]
if path.endswith(".csv"):
    converting = pyarrow.csv.ConvertOptions(auto_dict_encode=True, auto_dict_max_cardinality=2**30)
    table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 26), None, converting)
else:
    texts = [field.name for field in pq.read_schema(path) if field.type == pa.string()]
    table = pq.read_table(path, read_dictionary=texts, use_threads=False)
print(table.unify_dictionaries().num_rows)
