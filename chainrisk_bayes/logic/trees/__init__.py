"""Fault trees: their description, Open-PSA both ways, and the tree of a pipeline."""
