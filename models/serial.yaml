format: 1
name: serial
note: "Synthetic. Every step is needed, so their defects add up unless a step catches its own."
nodes:
  parse: {error: {mean: 0.01, weight: 300}}
  retrieve: {error: {mean: 0.04, weight: 200}, detect: 0.6, recover: 0.9}
  answer: {error: {mean: 0.02, weight: 200}}
edges:
  - [parse, retrieve, answer]
