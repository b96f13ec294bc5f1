format: 1
name: fallback
note: "Synthetic. Doubtful work goes to a larger model, whose rate is that on the work it is handed."
nodes:
  small model: {error: {mean: 0.2, weight: 100}}
  doubt: {kind: check, detect: {between: [0.7, 0.9]}, false_alarm: 0.1}
  large model: {error: {mean: 0.15, weight: 40}}
edges:
  - [small model, doubt]
  - {from: doubt, to: large model, when: flagged}
top_events:
  wrong_answer: {when: wrong}
  used_fallback: {when: large model.ran}
