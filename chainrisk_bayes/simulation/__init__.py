"""Runs drawn one by one from the description: the independent check on the logic."""
