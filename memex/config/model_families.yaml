# Built-in model specs. Keys are globs over the lower-case model name; every match applies, later over earlier.
# A family gets a window only where all of its members have at least that much. Elsewhere the upstream's first
# "too long" teaches it. Cache prices are multiples of the fresh input price. A model that gets no `cache_read` here
# or in models.json counts as unpriced, and is planned for at cautious prices.

"gpt-*|chatgpt-*|o[134]|o[134]-*|codex-*":
  token_ratio: 1.0
  image_tokens: tiles
  output_tokens: 4096
  cache_min_tokens: 1024
  cache_block_tokens: 128
  cache_life_s: 86400
  long_cache_life_s: 86400
"gpt-3.5*": {context_tokens: 16385, token_ratio: 1.1, output_tokens: 1024, cache_read: 1}
"gpt-4|gpt-4-0314|gpt-4-0613": {context_tokens: 8192, token_ratio: 1.1, output_tokens: 1024, cache_read: 1}
"gpt-4-turbo*": {context_tokens: 128000, token_ratio: 1.1, cache_read: 1}
"gpt-4o*|chatgpt-4o*": {context_tokens: 128000, cache_read: 0.5}
"gpt-4.1*": {context_tokens: 1047576, cache_read: 0.25}
"o[134]|o[134]-*": {context_tokens: 200000, output_tokens: 16000, cache_read: 0.25}
"gpt-[5-9]*": {any_role_order: true}
"gpt-5*": {context_tokens: 272000, output_tokens: 16000}
"gpt-5*-chat*": {context_tokens: 128000}
"gpt-5.[6-9]*|gpt-[6-9]*|gpt-daybreak*":
  cache_write: 1.25
  cache_life_s: 1800
  long_cache_write: 2.5
  long_cache_life_s: 43200
  cache_block_tokens: 1
  explicit_cache: true
  chat_tools_while_reasoning: false
"gpt-[6-9]*": {context_tokens: 272000, output_tokens: 16000, image_tokens: patches}
"gpt-oss*": {context_tokens: 131072, cache_min_tokens: 0, cache_life_s: null}

"*claude*":
  context_tokens: 200000
  output_tokens: 8192
  token_ratio: 1.3
  image_tokens: area
  cache_write: 1.25
  cache_life_s: 300
  long_cache_write: 2
  long_cache_life_s: 3600
  cache_min_tokens: 1024
  cache_breakpoints: 4
  any_role_order: true
  max_request_mib: 30
  max_tools: 10000
  binds_thinking: true
  thinks_unasked: true
"*claude-[23]*|*claude-opus-4*|*claude-sonnet-4*|*claude-haiku-4*":
  {thinks_unasked: false, binds_thinking: false, cache_read: 0.1}
# Thinking is bound to its prefix from Fable and Mythos 5.1 on, and from 5.5 on in the other lines.
"*claude-opus-5|*claude-sonnet-5|*claude-fable-5|*claude-mythos-5|*claude-mythos-preview": {binds_thinking: false}
# Older models, which the table no longer lists.
"*claude-3-opus*|*claude-opus-4|*claude-opus-4-[01]": {input_usd_per_mtok: 15, output_usd_per_mtok: 75}
"*claude-3-[57]-sonnet*|*claude-sonnet-4|*claude-sonnet-4-0": {input_usd_per_mtok: 3, output_usd_per_mtok: 15}
"*claude-3-5-haiku*": {input_usd_per_mtok: 0.8, output_usd_per_mtok: 4}
"claude-opus-[5-9]*|claude-sonnet-[5-9]*|claude-fable*|claude-mythos*": {context_tokens: 1000000, image_tokens: large_area}

"gemini*":
  context_tokens: 1048576
  output_tokens: 8192
  token_ratio: 1.15
  image_tokens: gemini
  page_tokens: 560
  cache_min_tokens: 2048
  cache_life_s: 86400
"gemini-[3-9]*": {image_tokens: flat, cache_min_tokens: 4096}
"gemma*": {token_ratio: 1.15, image_tokens: gemini, tools: false}
"gemma-[4-9]*|gemma[4-9]*": {tools: true}

"deepseek*": {output_tokens: 8192, cache_read: 0.03, cache_block_tokens: 64, wants_reasoning: true}
"deepseek-chat|deepseek-reasoner|deepseek-v[3-9]*": {context_tokens: 128000}

"qwen*|qwq*": {output_tokens: 2048, token_ratio: 1.15}

"*llama*": {output_tokens: 2048}
"*llama-2*|llama2*": {context_tokens: 4096, output_tokens: 512, token_ratio: 1.35, tools: false}
"*llama-3.[1-3]*|llama3.[1-3]*|*llama-4*": {context_tokens: 131072}

"*mistral*|*mixtral*|codestral*|devstral*|magistral*|ministral*|pixtral*": {output_tokens: 2048, token_ratio: 1.25}
"mistral-large*|mistral-medium*|devstral*": {context_tokens: 128000}

"smol*": {output_tokens: 256, token_ratio: 1.2, tools: false}
