"""Works out all that a report, a plot or a display holds, so that `report` has only to lay it out."""
