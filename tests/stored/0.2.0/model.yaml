format: 2
name: every key
note: Synthetic. It uses each key and form of format 1, and the folder format-2 has the others.
task_variation: none
parameters:
  tool fault: {median: 0.01, error_factor: 3, source: benchmark, note: shared by two tools}
  steepness: {half_normal: 1}
conditions:
  task: {dirichlet: {routine: 8, unusual: 2}}
latents: [difficulty]
shocks:
  outage:
    probability: {by: task, values: {routine: 1%, unusual: {value: 0.02}}}
    affects: [llm, review]
    fail: {between: [0.4, 0.8]}
    detect: 0.5
    recover: 0.5
    coupling: one provider
components:
  llm: {error: {base: {mean: 0.05, weight: 40}, loadings: {difficulty: {use: steepness}}}}
nodes:
  triage: {kind: router, routes: {openai/gpt: 0.9, person: 0.1}, step_type: classification}
  person: {kind: stop, outcome: escalated}
  openai/gpt: {error: {by: task, pooled: {beta: [2, 30]}, spread: 0.5}, detect: unknown, recover: 0.8, on_unrecovered: clarified}
  first: {component: llm, latency: {median: 2, p99: 9, weight: 20}, cost: 1}
  second: {component: llm}
  vote: {kind: voter, k: 2, agree: 0.5, on_split: abstained}
  review: {kind: check, detect: {by: attempt, values: [{events: 40, trials: 50}, 0.7]}, false_alarm: 0.02, on_flag: escalated}
  expert: {error: {use: tool fault}}
  pick: {kind: redundant, select: 0.9}
  pay:
    error: {use: tool fault}
    action: irreversible
    timeout: 0.02
    applied: 0.5
    readback: 0.9
    retries: 1
    compensate: 0.5
    idempotent: false
    latency: 0.5
edges:
  - [triage, person]
  - [triage, openai/gpt, first, vote, review, pick, pay]
  - [openai/gpt, second, vote]
  - [expert, pick]
  - {from: review, to: openai/gpt, attempts: 2}
  - {from: review, to: expert, when: flagged}
top_events:
  harm: {when: [wrong_effect, {all: [duplicate_effect, {not: outage}]}], target: tier 2, loss: 100}
  second try: "review#2.ran"
  slow: {when: [late, over_budget]}
deadline: 8
budgets: {steps: 12, calls: 8, effects: 1}
workload: {runs_per_day: 500, horizon_days: 30}
losses: {escalated: 2}
judge: {false_positive: 0.01, false_negative: 0.05}
waivers:
  - {finding: unsafe_retry, at: pay, reason: The bank refuses duplicates.}
