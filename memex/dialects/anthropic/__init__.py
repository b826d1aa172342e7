"""Anthropic's Messages API.

- `messages`, `relay`: its requests, and its replies
- `thinking`, `breakpoints`, `threads`: signed thinking, cache markers and message threads
"""
