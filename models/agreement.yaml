format: 1
name: agreement
note: "Synthetic. An answer goes out only if two solvers agree, which trades wrong answers for missing ones."
nodes:
  by model: {error: {mean: 0.05, weight: 200}}
  by rules: {error: {mean: 0.05, weight: 200}}
  gate: {kind: voter, k: 2, agree: 0.3, on_split: escalated}
edges:
  - [by model, gate]
  - [by rules, gate]
top_events:
  wrong_answer: {when: wrong}
  needs_person: {when: escalated}
