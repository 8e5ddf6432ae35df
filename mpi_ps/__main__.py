from mpi_ps.cli import main

raise SystemExit(main())
