"""The bqfl command: set-up, the local cluster, and tools that read a chain."""
