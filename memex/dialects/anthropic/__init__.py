"""Anthropic's Messages API.

- `messages`, `relay`: its requests, and its replies
- `order`: which message may follow which
- `thinking`, `breakpoints`, `threads`: signed thinking, cache markers and message threads

An eviction strips retained thinking. Inside an open tool round it must stay, so the request then sets
`thinking.block_binding.prefix_mismatch_behavior` to `drop_block`, with its beta header, unless that is refused.
"""
