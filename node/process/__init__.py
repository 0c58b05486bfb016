"""The operating-system process around the core: its loop, threads and learner."""
