"""The objects of the user's own PyTorch script, as one rank holds them. No MPI here."""
