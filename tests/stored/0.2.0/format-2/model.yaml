format: 2
name: the keys of format 2
note: Synthetic. It uses each key that format 2 adds.
covariates:
  tokens: {scale: log, reference: 1000}
  documents: {scale: linear, reference: 0}
  place: {scale: linear, reference: 1}
joint_values:
  - {tokens: 500, documents: 1, share: 0.75}
  - {tokens: 4000, documents: 3, share: 0.25}
task_variation: {spread: 2, affects: [llm], note: as in most systems}
components:
  llm: {error: {base: 0.1, slopes: {tokens: 0.5, documents: 0.1}}}
nodes:
  a: {component: llm}
  b: {component: llm}
  c: {component: llm}
  vote: {kind: voter}
  send: {error: {base: 0.01, slopes: {place: 0.2}}, at: {place: 3}}
edges:
  - [a, vote, send]
  - [b, vote]
  - [c, vote]
top_events:
  top: {when: wrong}
