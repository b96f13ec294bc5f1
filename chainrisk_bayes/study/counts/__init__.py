"""The checks of counts that need more of a study than its draws: another fit, or a simulation."""
