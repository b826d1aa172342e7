"""Reading the conversations that people already have, for `memex replay` and `memex import`.

A *source* is one file, wherever it lies: on disk, in a zip, or compressed. A *record* is one JSON value of a source. A
*format* knows its records by their shape, and turns them into conversations. All three are read lazily, so memory holds
little more than the conversation at hand. Whatever a format leaves out, it counts in `Skipped`, and the user is told.

- `files`: the way from a path to its conversations. Start here
- `sources`, `records`: a path becomes sources, and a source becomes records
- `conversation`: what every format gives
- `claude_code`, `codex`, `pi`, `opencode`: the logs of coding agents. `blocks` builds Messages histories for three of
  them, and `opencode_storage` reads opencode's database and folders
- `requests`: message lists and request bodies of the three APIs. `cline` finds the times of Cline's
- `chatgpt`, `claude_ai`, `open_webui`: the exports of chat apps. `threads` follows their trees of messages
"""
