"""Saving and reading the pieces of named arrays."""
