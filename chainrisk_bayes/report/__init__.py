"""Displays, plots and the HTML report. It lays out and draws what it is handed, and computes nothing."""
