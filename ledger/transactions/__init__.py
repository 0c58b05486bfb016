"""What a block may do besides training: move stake, and change the members, task or rules."""
