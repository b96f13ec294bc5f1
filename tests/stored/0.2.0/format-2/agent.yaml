format: 2
name: an agent before a fan
note: Synthetic. It has the kinds and keys that format 2 adds for agents and copies.
task_variation: none
nodes:
  assistant:
    kind: agent
    steps: 4
    error: unknown
    next: unknown
    tools:
      search: {error: unknown}
      book: {error: 0.02, action: write}
  reader: {error: 0.05, copies: 3}
  vote: {kind: voter}
edges:
  - [assistant, reader, vote]
top_events:
  top: {when: wrong}
