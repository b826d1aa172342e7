"""What a view keeps when the history does not fit, and what comes back to it while an agent works.

A *step* is one reply of the agent with the results of its calls. The *thread* is what the model cannot go on without:
the user's words, lasting state, instructions and the plan. The *trail* has a line for each step that left. The *working
set* is the lines of files and results that are likely to be used again. A *touch* is a step that names some of them.

- `eviction`: shares the room out, and is the way in
- `steps`: reads a history as steps
- `thread`: finds the pages that hold the thread, in order of worth
- `holds`: the forms in which a page can stay
- `excerpts`: the part of a long message that stays
- `trail`: writes the trail
- `lines`: reads a text, or a whole view, as lines and names
- `pieces`: the newest known text of each file and result
- `score`: how likely each line of those is to be used
- `working_set`: chooses and quotes lines, at an eviction and on a touch
- `touches`: finds the message that takes what a step touches

Of reminders that repeat, the newest stays. A long paste keeps its ends and the parts that the task names. In the trail,
subagents' reports come first.
"""
