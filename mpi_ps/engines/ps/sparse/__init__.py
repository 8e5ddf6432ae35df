"""Linear models and factorisation machines of sparse rows. Entries travel to their weights, and sums travel back."""
