"""Bayesian reliability of multi-step and multi-agent pipelines."""
