"""What probably went wrong in one run."""
