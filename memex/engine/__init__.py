"""A request becomes a view, and a reply is stored. No HTTP: it serves the proxy, shadow mode, replay and the library.

A *call* is a parsed request, a *turn* is a call with its planned view, and a *round* is one answer of the upstream.

- `engine`: the front. Start here.
- `planner`: match the history, plan the view, recall, commit. `short_chats` does that without a worker.
- `workers`: the threads, shared out by tenant and conversation.
- `rendering`: from a view to bytes. `egress` takes deleted text out of any bytes that are about to leave.
- `memory_tools`, `tool_loop`: the two tools that the model gets, and their hidden rounds.
- `refusals`, `model_limits`: what upstreams reveal about their models, and what to try next.
- `turn`: the values that pass between these.

Hidden rounds also run beside the client's own calls. They are stored, and replayed with the reply that they produced,
also after a restart. After `max_tool_rounds` the model is made to answer, if need be by taking the tools away.
"""
