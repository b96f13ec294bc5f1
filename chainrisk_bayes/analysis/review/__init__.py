"""A review of a pipeline's design: where wrong work can do harm, and where the chain has to stop."""
