"""Using a trained run. No MPI here."""
