"""Preparing on all ranks in bounded memory. Each rank spills to files of its own, and messages carry the rest."""
