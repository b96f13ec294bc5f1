"""Plots, fault-tree drawing and the HTML report. Draws; computes nothing."""
