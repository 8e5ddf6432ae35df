"""Trains PyTorch-BigGraph's ComplEx on triples with 2 workers, and keeps the model of every epoch.

usage: biggraph.py TRAIN FOLDER EPOCHS SETTINGS_JSON    prints the second at which each epoch was saved
"""

import json
import sys
from pathlib import Path

import psutil
from torchbiggraph.config import parse_config
from torchbiggraph.converters.importers import TSVEdgelistReader, convert_input_data
from torchbiggraph.train import train

if __name__ == "__main__":
    source, folder, epochs = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    settings = {
        "entity_path": str(folder),
        "edge_paths": [str(folder / "edges")],
        "checkpoint_path": str(folder / "model"),
        "checkpoint_preservation_interval": 1,
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}],
        "dynamic_relations": True,
        "global_emb": False,
        "comparator": "dot",
        "loss_fn": "softmax",
        "eval_fraction": 0,
        "workers": 2,
        "num_epochs": epochs,
    }
    config = parse_config(settings | json.loads(sys.argv[4]))
    reader = TSVEdgelistReader(lhs_col=0, rel_col=1, rhs_col=2)
    convert_input_data(
        config.entities,
        config.relations,
        config.entity_path,
        config.edge_paths,
        [source],
        reader,
        dynamic_relations=True,
    )
    train(config)
    saved = [next((folder / f"model/epoch_{epoch + 1}").glob("model.*")).stat().st_mtime for epoch in range(epochs)]
    print(json.dumps({"saved": [at - psutil.Process().create_time() for at in saved]}))
