"""Counts in the ledgers beside what the model predicts, from which a study's alarms come."""
