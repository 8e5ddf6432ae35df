"""Tables that describe ids: the attributes of items and users, and the features of nodes."""
