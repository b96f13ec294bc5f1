"""Fault trees: their description, Open-PSA both ways, the tree of a pipeline, cut sets, importance and fitting."""
