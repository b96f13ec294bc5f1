"""Files, frames and traces, down to counts."""
