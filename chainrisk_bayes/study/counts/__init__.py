"""What the counts ledgers say of a pipeline's study, which may take another fit to tell."""
