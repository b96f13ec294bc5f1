"""Traces, down to a run ledger and a draft model."""
