"""Reading text, before any question is asked of it. Eviction, recall and the indexes all read it this way.

A *term* is a word as it is searched for, a *chunk* an indexed piece of a page, and a *cue* a phrase that hints at what
kind of thing is said.

- `analyzer`, `chunker`: text to terms, and to chunks
- `output`, `escapes`: the lines of tool output that say something, and the text that escaped JSON stands for
- `bm25`: how well terms match
- `cues`: every phrase that Memex knows
- `dates`, `triples`: the timestamps, the periods and the plain facts that a text names

Terms are stems, identifiers with their parts, and character pairs for Chinese, Japanese, Korean and Thai. Chunks end
where lines and sentences do. User messages, brief answers and tool output are cut by sentence, record or setting, and
long answers into overlapping runs.
"""
