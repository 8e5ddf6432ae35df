"""DuckDB makes what `prepare` does: ids by falling degree, and both directions of each edge sorted and merged.

usage: EDGES FOLDER
"""

import sys

import duckdb

database = duckdb.connect(config={"threads": 2})
columns = "{'a': 'VARCHAR', 'b': 'VARCHAR'}"
database.execute(
    f"CREATE TABLE edges AS FROM read_csv(?, delim = ' ', header = false, columns = {columns})", [sys.argv[1]]
)
database.execute(
    """CREATE TABLE nodes AS SELECT id, degree, (row_number() OVER (ORDER BY degree DESC) - 1)::INTEGER AS number
    FROM (SELECT id, count(*) AS degree FROM (SELECT a AS id FROM edges UNION ALL SELECT b FROM edges) GROUP BY id)"""
)
database.execute(
    """CREATE TABLE pairs AS SELECT x.number AS a, y.number AS b
    FROM edges JOIN nodes x ON a = x.id JOIN nodes y ON b = y.id"""
)
both = "FROM pairs UNION ALL SELECT b, a FROM pairs WHERE a != b"
arcs = f"SELECT a, b, count(*)::FLOAT AS weight FROM ({both}) GROUP BY ALL"
database.sql(f"{arcs} ORDER BY a, b").write_parquet(f"{sys.argv[2]}/arcs.parquet", compression="uncompressed")
database.sql("FROM nodes ORDER BY number").write_parquet(f"{sys.argv[2]}/nodes.parquet", compression="uncompressed")
