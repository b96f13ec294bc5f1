# Real outcomes: eight coding agents on the 500 tasks of SWE-bench Verified (from
# dariakryvosheieva/agent-psychometrics, MIT). All eight fail on 13.8% of the tasks; independence predicts under
# 0.01%.
format: 1
name: swebench-panel
latents: [difficulty]
nodes:
  sweagent sonnet4: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  openhands sonnet4: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  tools sonnet4: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  moatless sonnet4: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  sweagent kimik2: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  openhands kimik2: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  openhands gpt5: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  livesweagent gemini3pro: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  pick: {kind: redundant, select: 1}
edges:
  - [sweagent sonnet4, pick]
  - [openhands sonnet4, pick]
  - [tools sonnet4, pick]
  - [moatless sonnet4, pick]
  - [sweagent kimik2, pick]
  - [openhands kimik2, pick]
  - [openhands gpt5, pick]
  - [livesweagent gemini3pro, pick]
top_events:
  all_fail: {when: wrong}
