"""Replaying saved conversations, request by request, with no model: what their views cost, and what they lack.

A *lane* is one policy's series of views of a conversation. Every lane is billed by `traces/bill.py`.

- `runner`: sends each request through the engine, in one lane or several. Start here
- `recording`: what the client sent, what that cost, and what the model did next
- `grading`: prices each view, and checks it against the step that really came next
- `truth`: checks that a view is true, and holds what the model needs to carry on
- `compacting`, `baselines`: the client's own compaction, truncation and masking, to compare with
- `figures`: adds the requests up. `verdict` says in words what to do about them
- `lengths`: the same timing for sessions of which only sizes are known
- `measure_compactions`: where the modelled client's sizes come from

A step is *blind* if it used a name, or a line of 30 characters or more, that the history held and the view did not. An
edit is blind if it replaced such a line of 20 characters or more.
"""
