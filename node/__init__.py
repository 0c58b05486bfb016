"""One member as one process: the protocol core, and the store, network and learner around it."""
