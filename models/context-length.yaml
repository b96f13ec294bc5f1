format: 1
name: context-length
note: Synthetic. With more tokens of context, the answer errs more and its check catches less.
covariates:
  tokens: {scale: log, reference: 2000, values: {500: 0.5, 8000: 0.4, 64000: 0.1}}
nodes:
  answer: {error: {base: {mean: 0.03, weight: 200}, slopes: {tokens: {normal: [0.6, 0.1]}}}}
  verify: {kind: check, detect: {base: {mean: 0.9, weight: 100}, slopes: {tokens: {normal: [-0.5, 0.1]}}}}
edges:
  - [answer, verify]
top_events:
  wrong_answer: {when: wrong, target: 0.05}
