format: 1
name: parallel
note: "Synthetic. Two lookups run side by side, and the step that joins them needs both."
nodes:
  customer: {error: {mean: 0.02, weight: 200}}
  order: {error: {mean: 0.03, weight: 200}}
  summary: {error: {mean: 0.01, weight: 200}}
edges:
  - [customer, summary]
  - [order, summary]
