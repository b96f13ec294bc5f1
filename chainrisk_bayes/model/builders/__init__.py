"""Builders that nest, for writing a pipeline in a few lines of a notebook. `Pipeline` takes what they return."""
