format: 1
name: voter
note: "Synthetic. Two of three judges decide. Hard tasks are hard for all of them."
latents: [difficulty]
components:
  judge: {error: {base: {mean: 0.05, weight: 100}, loadings: {difficulty: 1.5}}}
nodes:
  first: {component: judge}
  second: {component: judge}
  third: {component: judge}
  vote: {kind: voter, agree: 0.7}
edges:
  - [first, vote]
  - [second, vote]
  - [third, vote]
top_events:
  wrong_answer: {when: wrong}
  no_answer: {when: abstained}
