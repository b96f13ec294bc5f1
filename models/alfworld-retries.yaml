format: 1
name: alfworld-retries
note: >-
  Real retries of an agent without reflection on 134 ALFWorld tasks, counted from noahshinn/reflexion (MIT licence,
  copyright 2023 Noah Shinn). The ledger stops at three attempts. The experiment went on to seven, by which 84, 94, 97,
  98, 100, 101 and 101 tasks were solved.
nodes:
  agent: {error: unknown}
  environment: {kind: check, detect: 1, on_flag: blocked}
edges:
  - [agent, environment]
  - {from: environment, to: agent, attempts: 3}
top_events:
  unsolved: {when: blocked}
