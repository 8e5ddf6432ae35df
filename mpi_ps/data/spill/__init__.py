"""Preparing on all ranks in bounded memory. Ranks hand each other data through files, so there is no MPI here."""
