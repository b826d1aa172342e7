"""Sends requests to the model's server.

- `client` sends a request over HTTP, and `litellm` sends one through LiteLLM, which gets only its standard fields.
- `windows` asks a local server for its context window. `opening` spots an error at the start of a stream.
- `vllm` and `vllm_servers` handle vLLM's cache salts and purges.
- `pool` holds the connections that a server shares among all of these.

vLLM's window is `max_model_len` in `/v1/models`, read once a minute. The cache salt sent to it is a keyed hash of the
tenant, whatever salt the client sent.
"""
