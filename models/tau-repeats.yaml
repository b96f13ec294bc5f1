format: 1
name: tau-repeats
note: >-
  Real repeats of a GPT-4o agent on the 50 airline tasks of tau-bench, four trials each, tied by `case`, from
  sierra-research/tau-bench (MIT licence, copyright 2024 Sierra).
nodes:
  agent: {error: unknown}
