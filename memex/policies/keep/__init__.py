"""What a view keeps when its history is cut down, and what comes back to it while an agent works.

An eviction writes the view as one would brief a colleague who takes over. Messages that must stay as they were sent
stay as messages: the user's words, the replies that they answer, instructions, the plan and the task's source. For each
run of messages that left, a *trail* says what the agent concluded and changed there. Behind the last trail stand the
*state* of the work and the *working set*, which is the current text of the files in hand. Then comes the *tail* of
recent steps. A *touch* is a later step that names a file whose text has left, and gets that text behind its result.

The stages pass frozen values, in this order, starting from `transcript`:

- `candidates`: the pages that could stay as messages, and why. `instructions` finds those among tools' results
- `shares`: how much room each part of the view may take
- `holds`: the forms in which a page can stay, from whole to a bare receipt. `excerpts` cuts long messages
- `pack`: which pages stay, and in which form. A *promised* page is one that every view must hold
- `trail`: a line for each step that left. `wording` says how an action ended
- `standing`: the block on the state of the work
- `pieces`, `score`, `working_set`: files cut into definitions, what each is worth, and those that are quoted
- `briefing`: fits these blocks into the room that is left, each behind the message that it follows

`eviction` runs them all, and is the way in. `touches` does the same for a touch. Every number is in `tuning`.
"""
