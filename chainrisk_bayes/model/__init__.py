"""The immutable description of a pipeline: parameters, nodes, topology, validation, files."""
