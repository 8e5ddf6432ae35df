"""Tables on the servers, for the user's own algorithms."""
