"""Anthropic's Messages API.

- `messages` parses and renders requests, and `relay` passes replies on.
- `order` enforces the rules on which message may follow which.
- `thinking`, `breakpoints` and `threads` handle signed thinking, cache markers and message threads.

A thinking block is signed over the messages before it, so an eviction strips thinking from the replies that it keeps.
Thinking in an unfinished round of tool calls has to stay. The request then sets
`thinking.block_binding.prefix_mismatch_behavior` to `drop_block` and sends the beta header for it, unless the upstream
has refused that setting.
"""
