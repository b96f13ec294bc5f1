format: 1
name: second-reviewer
note: >-
  A synthetic example: every rate is invented. One model family drafts and reviews an answer, so on some tasks both
  are blind to the same mistake. Compare add_reviewer("review") with second-reviewer-tested.yaml.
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

edges:
  - [draft, review]

top_events:
  wrong_answer: {when: wrong, target: tier 3, loss: 50}
  no_answer: {when: escalated, target: 0.15, loss: 4}
