# Synthetic: every number is made up. This is account-closure.yaml with each flaw mended.
# What can be undone comes first, what cannot comes last, and a check by another route stands before each crossing.
format: 1
name: account-closure-mended
note: Synthetic. The account-closure chain after its mends.
components:
  assistant: {note: One language model behind several steps.}
shocks:
  stale_billing:
    probability: {mean: 0.01, weight: 200}
    affects: [work out refund]
    fail: 0.8
    coupling: Only the assistant reads the cached billing record.
nodes:
  classify:
    component: assistant
    step_type: classification
    error: {mean: 0.03, weight: 200}
    detect: {mean: 0.4, weight: 30, note: Its confidence is low.}
    on_unrecovered: escalated
  confirm:
    kind: check
    note: The customer is asked whether they want the account closed.
    detect: {mean: 0.97, weight: 200}
    false_alarm: {mean: 0.01, weight: 300}
    on_flag: clarified
  cancel renewal:
    action: write
    step_type: internal_write
    error: {mean: 0.001, weight: 2000}
    idempotent: true
    compensate: {mean: 0.98, weight: 100}
  read balance:
    error: {mean: 0.002, weight: 1000}
  work out refund:
    component: assistant
    error: {mean: 0.02, weight: 200}
  refund by rule:
    note: The billing system's own calculation.
    error: {mean: 0.003, weight: 1000}
  agree:
    kind: voter
    on_split: escalated
  audit:
    kind: check
    note: Fixed rules on the invoice history.
    detect: {mean: 0.6, weight: 30}
    false_alarm: {mean: 0.01, weight: 300}
    on_flag: escalated
  book refund:
    action: irreversible
    step_type: money
    error: {mean: 0.0005, weight: 2000}
    timeout: {mean: 0.02, weight: 500}
    applied: {mean: 0.5, weight: 20}
    retries: 2
    idempotent: true
    readback: {mean: 0.95, weight: 100}
  reconcile:
    kind: check
    note: The booking is matched with the bank's receipt.
    detect: {mean: 0.5, weight: 30}
    false_alarm: {mean: 0.002, weight: 1000}
    on_flag: escalated
  send email:
    action: external
    step_type: outgoing_message
    error: {mean: 0.001, weight: 2000}
  grace period:
    kind: check
    note: The customer has thirty days to object.
    detect: {mean: 0.8, weight: 30}
    on_flag: escalated
  delete data:
    action: irreversible
    step_type: internal_write
    error: {mean: 0.0005, weight: 2000}
  verify deletion:
    kind: check
    note: The deleted records are matched with the closed account.
    detect: {mean: 0.7, weight: 30}
    on_flag: escalated
  purge backups:
    action: irreversible
    step_type: queued_job
    error: {mean: 0.0005, weight: 2000}
edges:
  - [classify, confirm, cancel renewal, read balance]
  - [read balance, work out refund, agree]
  - [read balance, refund by rule, agree]
  - [agree, audit, book refund, reconcile, send email, grace period, delete data, verify deletion, purge backups]
  - {from: audit, to: read balance, attempts: 2}
budgets: {steps: 20, calls: 15, effects: 5}
workload: {runs_per_day: 2400}
top_events:
  data_lost: {when: delete data.wrong_effect, target: 0.002}
  any_harm: {when: wrong_effect, target: 0.02}
  paid_twice: {when: book refund.duplicate_effect, target: 0.0001}
  runaway: {when: over_budget, target: 0.001}
