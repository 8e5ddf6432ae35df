import argparse
from pathlib import Path

from mpi_ps.errors import ConfigError

_CONFIGS = Path(__file__).parents[1] / "configs"


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = sorted(path.stem for path in _CONFIGS.glob("*.toml"))
    parser.add_argument("kind", choices=kinds, metavar="KIND", help=", ".join(kinds))
    parser.add_argument("output", type=Path, nargs="?", metavar="FILE", help="where to write it (KIND.toml)")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output or Path(f"{arguments.kind}.toml")
    if output.is_file():
        raise ConfigError(f"{output} exists; name another file")
    output.write_bytes((_CONFIGS / f"{arguments.kind}.toml").read_bytes())
    print(f"wrote {output}; next: mpi-ps train {output} --set data.path=YOUR_DATA")
