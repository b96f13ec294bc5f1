format: 2
name: a panel on a shared loop
note: Synthetic. It uses each shape that format 2 adds.
nodes:
  draft: {error: 0.3}
  lint: {kind: check, detect: 0.5, false_alarm: 0.02}
  a: {kind: check, detect: 0.8, false_alarm: 0.05}
  b: {kind: check, detect: 0.8, false_alarm: 0.05}
  c: {kind: check, detect: 0.8, false_alarm: 0.05}
  review: {kind: panel, k: 2, spread: 1.5, on_flag: escalated}
edges:
  - [draft, lint, a, review]
  - [lint, b, review]
  - [lint, c, review]
  - {from: [lint, review], to: draft, attempts: 3}
top_events:
  top: {when: wrong}
