# Real verdicts: seven LLM judges on 419 items of LLMBar (princeton-nlp/LLMBar, MIT). The
# three GPT-4 judges are wrong together on 11.0% of the items; independence predicts 0.45%, and
# difficulty alone about 5%.
format: 1
name: llmbar-judges
latents: [difficulty]
shocks:
  same model: {probability: {beta: [1, 4]}, affects: [gpt4 vanilla, gpt4 cot, gpt4 metrics_ref], fail: {beta: [4, 1]}}
nodes:
  gpt4 vanilla: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  gpt4 cot: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  gpt4 metrics_ref: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  palm2 vanilla: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  chatgpt vanilla: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  llama2 vanilla: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  falcon vanilla: {error: {base: {beta: [1, 1]}, loadings: {difficulty: {half_normal: 3}}}}
  pick: {kind: redundant, select: 1}
edges:
  - [gpt4 vanilla, pick]
  - [gpt4 cot, pick]
  - [gpt4 metrics_ref, pick]
  - [palm2 vanilla, pick]
  - [chatgpt vanilla, pick]
  - [llama2 vanilla, pick]
  - [falcon vanilla, pick]
top_events:
  all_fail: {when: wrong}
  family_fails: {when: {all: [gpt4 vanilla.wrong, gpt4 cot.wrong, gpt4 metrics_ref.wrong]}}
