import sys
from pathlib import Path

if not __package__:  # Run by its path: see `launcher.this_program`.
    sys.path.insert(0, str(Path(__file__).parents[1]))
    import mpi_ps  # noqa: F401

    sys.path[0] = str(Path.cwd())  # For the user's own modules.

from mpi_ps.cli import main

raise SystemExit(main())
