format: 1
name: loop
note: "Synthetic. A review sends flagged drafts back, and later attempts fail more often than the first."
nodes:
  draft: {error: {by: attempt, values: [{mean: 0.2, weight: 100}, {mean: 0.4, weight: 30}]}}
  review: {kind: check, detect: {between: [0.8, 0.95]}, false_alarm: 0.03, on_flag: escalated}
edges:
  - [draft, review]
  - {from: review, to: draft, attempts: 3}
top_events:
  wrong_answer: {when: wrong, target: 0.05}
  gave_up: {when: escalated}
