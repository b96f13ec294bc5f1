"""Decision diagrams, circuits and their kernels. Knows nothing of pipelines."""
