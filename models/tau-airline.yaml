format: 1
name: tau-airline
note: >-
  Real counts from 200 runs of a GPT-4o airline agent in tau-bench (sierra-research/tau-bench, MIT licence,
  copyright 2024 Sierra), of which 116 failed. A tool defect is a call that returned an error; it is recovered if
  that tool later worked in the run. Reasoning is counted on the runs without a tool error.
conditions:
  task: {dirichlet: {read_only: 1, write: 1}}
nodes:
  reasoning:
    error: {by: task, values: {read_only: unknown, write: unknown}}
  tools:
    error: {by: task, values: {read_only: unknown, write: unknown}}
    detect: 1
    recover: unknown
edges:
  - [reasoning, tools]
top_events:
  task_failed: {when: wrong, target: 0.10}
