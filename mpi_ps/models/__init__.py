"""What is computed on the parameter server. No MPI here."""
