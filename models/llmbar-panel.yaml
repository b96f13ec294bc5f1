format: 2
name: llmbar-panel
note: >-
  Real verdicts of three LLM judges on the 100 natural items of LLMBar, counted from princeton-nlp/LLMBar (MIT licence,
  copyright 2023 Princeton NLP), whose authors gave the gold labels. An item has two answers. The draft is the one that
  was shown first, and is wrong if the other is better; a judge flags it by preferring the other. The majority is wrong on
  12 items, where independent judges with these error rates would be on 6.
nodes:
  draft: {error: unknown}
  gpt4: {kind: check, detect: unknown, false_alarm: unknown}
  palm2: {kind: check, detect: unknown, false_alarm: unknown}
  chatgpt: {kind: check, detect: unknown, false_alarm: unknown}
  review: {kind: panel, k: 2}
edges:
  - [draft, gpt4, review]
  - [draft, palm2, review]
  - [draft, chatgpt, review]
top_events:
  misjudged:
    when: [wrong, {all: [review.flagged, {not: draft.wrong}]}]
    note: The majority passes the worse answer, or flags the better one.
