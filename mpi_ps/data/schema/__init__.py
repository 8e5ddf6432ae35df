"""What the columns of any kind of data are, from their names and their profile."""
