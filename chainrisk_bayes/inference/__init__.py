"""The likelihood, the PyMC model, sampling and its diagnostics."""
