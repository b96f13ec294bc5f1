"""A pipeline and its fit as PyMC and ArviZ have them, and the way back."""
