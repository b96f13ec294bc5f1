"""What users keep in files: saved results, and opening any of them."""
