"""A model with its draws and its evidence: its chances, contributions, notices and verdicts."""
