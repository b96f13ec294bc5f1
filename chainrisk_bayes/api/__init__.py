"""What users hold: thin fronts on the folders below."""
