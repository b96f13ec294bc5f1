"""What a run does, drawn straight from the description, for 64 runs at a time."""
