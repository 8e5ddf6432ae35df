"""From the user's files to prepared arrays and batches."""
