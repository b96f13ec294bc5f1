"""What a pipeline means, as logic over independent events, and what that compiles to."""
