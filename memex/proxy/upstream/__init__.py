"""The way to the model.

- `client`, `litellm`: sending a request
- `windows`, `opening`: what a local server says of its window, when asked and at the start of a stream
- `vllm`, `vllm_servers`: cache salts and purges

vLLM's window is `max_model_len` in `/v1/models`, read once a minute. Its cache salt is a keyed digest of the tenant,
whatever the client sent. Only the standard fields of a request reach LiteLLM.
"""
