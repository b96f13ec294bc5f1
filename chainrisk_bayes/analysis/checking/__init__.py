"""Setting a model and its assumptions against run ledgers: dependence, misfit, repeats and drift."""
