"""Turns a request into a view, and stores the reply.

It knows nothing of HTTP, so the proxy, shadow mode, replay and the library all use it. A *call* here is a client's
parsed request, not a tool call. A *turn* is a call with its planned view, and a *round* is one answer of the upstream.

- `engine` is the entry point. Start here.
- `planner` matches the history, plans the view, recalls and commits. `short_chats` does that without a worker thread.
- `lookups` fetches what a view copies from the archive: pins, the user profile and recall.
- `workers` shares the threads out by tenant and conversation.
- `rendering` turns a view into bytes. `egress` takes deleted text out of any bytes that are about to leave.
- `memory_tools` defines the two tools that the model gets, and `tool_loop` runs their hidden rounds.
- `refusals` and `model_limits` learn from upstreams' errors and usage, and choose what to try next.
- `turn` defines the values that pass between these.

The model may call the memory tools in the same round as the client's own tools. Hidden rounds are stored, and later
views repeat them with the reply that they led to, even after a restart. After `max_tool_rounds` the model is made to
answer, if necessary by taking the tools away.
"""
