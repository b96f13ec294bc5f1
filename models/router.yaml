format: 1
name: router
note: "Synthetic. Routes exclude one another, and each carries its share of the work."
nodes:
  triage: {kind: router, routes: {short: 0.85, long: 0.1, person: 0.05}, error: {mean: 0.01, weight: 200}}
  short: {error: {mean: 0.01, weight: 300}}
  long: {error: {mean: 0.2, weight: 50}}
  person: {kind: stop, outcome: escalated}
edges:
  - [triage, short]
  - [triage, long]
  - [triage, person]
top_events:
  wrong_answer: {when: wrong, target: 0.1}
