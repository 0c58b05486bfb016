"""One module for each command, or family of commands: options, help, and what is printed."""
