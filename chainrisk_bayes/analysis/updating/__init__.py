"""A fit of new ledgers beside the evidence that a result already holds."""
