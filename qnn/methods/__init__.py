"""What workers send, how validators score it, and what keeps samples private."""
