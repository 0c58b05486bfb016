"""A node that only follows the chain, and serves it and its model over HTTP."""
