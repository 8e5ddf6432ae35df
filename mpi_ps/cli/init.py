import argparse
from pathlib import Path

from mpi_ps.cli.options import add_overrides
from mpi_ps.errors import ConfigError

_CONFIGS = Path(__file__).parents[1] / "configs"


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = sorted(path.stem for path in _CONFIGS.glob("*.toml"))
    parser.add_argument("kind", choices=kinds, metavar="KIND", help=", ".join(kinds))
    parser.add_argument("output", type=Path, nargs="?", metavar="FILE", help="where to write it (KIND.toml)")
    parser.add_argument("--data", metavar="FILE", help="data whose columns to spell out in the config")
    add_overrides(parser, "data.label=price, for reading that data")


def run(arguments: argparse.Namespace) -> None:
    output = arguments.output or Path(f"{arguments.kind}.toml")
    if output.is_file():
        raise ConfigError(f"{output} exists; name another file")
    if arguments.set and not (arguments.data and all(text.startswith("data.") for text in arguments.set)):
        raise ConfigError(
            "--set says how --data is read, so it takes keys of the data section; edit the file for others"
        )
    template = _CONFIGS / f"{arguments.kind}.toml"
    if not arguments.data:
        output.write_bytes(template.read_bytes())
        print(f"wrote {output}; next: mpi-ps train {output} --set data.path=YOUR_DATA")
        return
    from mpi_ps.workflows.init import config_for

    text, question = config_for(template, arguments.data, arguments.set)
    output.write_text(text, encoding="utf-8")
    first = f"settle in it that {question.doubt}; then" if question else "check its [data] section; then"
    print(f"wrote {output}; next: {first} mpi-ps train {output}")
