"""The fault tree of a pipeline's top event."""
