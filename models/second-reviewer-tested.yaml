format: 1
name: second-reviewer-tested
note: >-
  A synthetic example: every rate is invented. It is second-reviewer.yaml with a deterministic test after the review,
  which the family's blind spot does not reach.
workload: {runs_per_day: 1000, horizon_days: 30}

shocks:
  family blind spot:
    coupling: the drafter and the reviewer are models of one family
    probability: {mean: 0.04, weight: 300}
    affects: [draft, review]

nodes:
  draft: {error: {mean: 0.05, weight: 200}}
  review:
    kind: check
    detect: {between: [0.8, 0.95]}
    false_alarm: {mean: 0.02, weight: 200}
    on_flag: escalated
  test: {kind: check, detect: {between: [0.7, 0.9]}, on_flag: escalated}

edges:
  - [draft, review, test]

top_events:
  wrong_answer: {when: wrong, target: tier 3, loss: 50}
  no_answer: {when: escalated, target: 0.15, loss: 4}
