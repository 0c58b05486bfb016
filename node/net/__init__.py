"""ZeroMQ between members: one listening socket, and one sending socket for each peer."""
