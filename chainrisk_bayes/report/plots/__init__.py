"""One module a plot. An analysis is drawn by `plot(answer, ax=None)` in the module named after its `kind`."""
