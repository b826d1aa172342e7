# Memex configuration. `memex check FILE` validates it and prints every key as resolved.
# ${NAME} takes a value from the environment, and ${NAME:-fallback} has a default.

# data_dir: ./memex-data            # default: your user data folder; relative paths start at this file

upstreams:
  main:
    kind: openai                    # openai (any compatible server) | anthropic | litellm | vllm | ollama | lmstudio | llamacpp
    base_url: https://api.openai.com/v1
    # api_key: ${OPENAI_API_KEY}    # left out, each caller's own key is passed on

defaults:                           # the policy; a tenant overrides it key by key
  upstream: main
  mode: active                      # active | shadow (forward untouched, record what would be done) | off
  # active_share: 0.1               # in shadow mode, serve this share of sessions, and compare the two groups
  # window_tokens: 64k              # the most that one request may hold; left out, Memex evicts when that pays
  tools: true                       # let the model search and open what has left the view
  core_facts: []                    # texts, or page ids, that every view holds
  recall:
    selector: hybrid                # none | rule | hybrid | learned
    # budget_tokens: 1800           # by default it grows with the window
  # shadow:                         # a second policy, planned and recorded but never served
  #   window_tokens: 32k

# Without tenants Memex needs no key, and listens on loopback only.
# admin_key: ${MEMEX_ADMIN_KEY}
# tenants:
#   acme:
#     keys: ["${ACME_KEY}"]         # chat, and read or delete this tenant's archive
#     chat_keys: []                 # chat and nothing else
#     policy: {window_tokens: 32k}
# tenants_dir: ./tenants            # or one NAME.yaml for each tenant

# What Memex should know about a model, by name or glob.
# models:
#   "my-finetune*": {context_tokens: 32768, token_ratio: 1.2}
