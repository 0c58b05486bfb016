"""The protocol as a state machine: events in, effects out. Start at `node.core.machine`."""
