"""What a history shows to have happened. Nothing here decides what stays in a view.

A *step* is one reply of the agent with the results of its calls, and an *action* is one of those calls with its result.
A *turn* is a message of the user with all that the agent did about it. A *span* is a run of a file's lines.

Every fact needs evidence in the history. A result that fits no known wording has an unknown outcome, and a file that an
action may have changed has unknown text, because a missing file costs the model one read and a false one a wrong edit.

- `conventions`: clients' tool names and wordings, read from `conventions.yaml`
- `changes`: what a call asks to write
- `shell`: what a command reads, and which files it may change
- `here_documents`: the texts that a command holds between `<<NAME` and `NAME`
- `outcomes`: how a call ended
- `readings`: the text of a file in a result
- `steps`: a history as steps, whether its calls are native or plain text
- `spans`: what a reading or an edit makes of the known lines of one file
- `files`: the text of each file, as far as it is known to be current
- `state`: open tasks, running jobs, the mode, a merge under way, and the last test run
- `turns`: the user's messages, the current task, and the reply that each message answers
"""
