"""Users' files: finding them, cutting them into rows, and telling what their columns are."""
