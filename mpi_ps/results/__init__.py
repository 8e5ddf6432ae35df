"""Using a trained run. None of this needs MPI, but long work is shared among the ranks where there are several."""
