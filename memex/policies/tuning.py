"""Every number that decides when to evict and what stays, with its unit and its origin.

A number marked *fitted* comes from `python -m memex.evals.training.sweep`, which replays agent logs under a range of
values. One marked *promised* is part of what the manual promises. The others were chosen, and their notes say why.
Tokens are o200k tokens unless a note says otherwise. *The room* is what a view may hold besides its preamble and pins.
"""

# The whole bill. These define the measure, and are in the model's own tokens.
OUTPUT_PRICE = 5.0
"""The price of an output token in fresh input tokens, if a model has no price in dollars. It is Anthropic's ratio."""
REREAD_TOKENS, REREAD_OUTPUT_TOKENS = 2500, 250
"""What a model reads and writes to get back something that its view had lost."""

# When to evict.
DEAREST = 1.045
"""The most that a conversation may have cost, as a multiple of going direct. Promised as 1.05, less room for error."""
RENT_PER_PRICE = 1.5
"""Evict once the tokens that would leave have cost this many times the eviction. Fitted."""
LEAST_DROP_TOKENS = 16_000
"""The least that an eviction by price drops. A smaller one saves less than its blind steps cost. Fitted."""
GUESSED_KEPT_TOKENS = 14_000
"""The assumed size of a view after an eviction, until one has been planned. A low guess makes the first timely."""
SMALL_PREAMBLE_TOKENS = 16_000
"""The largest preamble behind which the memory tools are always added, although that makes the provider cache it anew.
"""
TOOLS_SHARE_OF_SAVING = 0.03
"""Behind a larger preamble, the tools wait for a cold cache, or until they cost only this share of the savings."""
CARRIED_REQUESTS = 30
"""For how many requests a token that joins a view is assumed to stay there. It is about half of a usual epoch."""
COMPACTION_MARGIN_TOKENS = 40_000
"""How far below a client's own limit a view stays, in the model's tokens. Claude Code compacts 33,000 short of it."""
NOMINAL_WINDOW_TOKENS = 64_000
"""With no window set, recall and touches get the budgets that they would have in a window of this size."""
UNKNOWN_CAPACITY_TOKENS = 10_000_000
"""What a model is taken to accept until it says otherwise: all that a session can hold."""

# How much of a history is read. These bound the work on one request, and were chosen far above what real logs need.
READ_PAGES = 1000
"""How many of the newest pages are read as steps. Up to twice as many may be."""
OPENING_PAGES = 64
"""How many of the oldest pages are read as well, and how many of the newest are searched for the task."""
TRAILING_PAGES = 8
"""The most notices that a client is taken to put behind a step or ahead of a user's message."""
COMMAND_CHARS, SCRIPT_CHARS = 200_000, 8000
"""The longest command that is parsed, with and without its here-documents. A longer one may have changed any file."""
FILE_CHARS = 400_000
"""The longest result that is taken for a file's text."""
NAMED_CHARS = 8000
"""How much of each text is searched for names."""
STATUS_CHARS = 400
"""How much of a result is searched for the outcome of its call."""

# What a history's shape means. These were chosen by reading the logs of Claude Code, Codex and pi.
LEAST_FILE_LINES = 3
"""The fewest lines that are taken for a file's text. A shorter result may be any remark, in any language."""
FRAME_LINES = 4
"""The most lines of its own that a client puts around a numbered file."""
LONGEST_LINE_CHARS = 2000
"""Clients cut a line of this length, often without saying so."""
DISTINCT_CHARS = 12
"""A shorter line is too common to identify a place in a file."""
SLIGHT_BYTES = 24
"""A message this short, such as "the second one", is an answer and not a task."""
REPEATS = 3
"""A turn that comes this often is a routine, such as a heartbeat."""
TRUSTED_TURNS = 2
"""For how many turns a file's text may be quoted. After that the user or another agent may have changed it unseen."""
CORRECTIONS = 8
"""How many of the user's remarks since the current task must stay with it."""
ANSWERED_TURNS = 5
"""How many of the user's newest messages keep the reply that they answer, or its end."""
SOURCE_STEPS, SOURCE_CHARS, SOURCE_TURNS = 4, 200, 24
"""Within how many steps a task's source is fetched, its least length, and for how many user turns it matters."""
PASTE_TOKENS = 2000
"""In a chat, a longer message is a document that the next turns are about."""
SUBJECT_TURNS, SUPERSEDED_TURNS = 24, 6
"""For how many turns a document stays the subject of a chat, and for how many once a newer one has come."""
ASIDE_CHARS = 2000
"""The most that a client is taken to add to a result in the user's name."""
OPENING_CHARS = 48
"""Notices that share this many opening characters are of one kind."""

# How an eviction shares out its room. With a window, the sizes scale with `low_water` of the room.
USUAL_KEPT_TOKENS = 26_000
"""What an eviction of an agent's history keeps besides the preamble. The sizes below are for this total."""
TAIL_TOKENS = 5000
"""The room for the recent steps, which stay verbatim. Fitted."""
FILES_TOKENS = 12_000
"""The room for the text of files. Fitted."""
PATHS_TOKENS = 1200
"""The room for the paths of files whose text is not quoted. It holds about forty."""
WORDS_TOKENS = 20_000
"""The room for the user's earlier messages. It holds all of them in every log that was measured."""
ANSWERED_TOKENS = 4000
"""The room for the replies that the user's newest messages answer. A plan takes about a third of it."""
ANSWERS_TOKENS = 6000
"""The room for the agent's final answers to earlier tasks: about half for whole ones, and the rest for endings."""
SOURCES_TOKENS = 8000
"""The room for the tickets and reviews of earlier tasks."""
PROSE_TOKENS = 10_000
"""The room for the agent's own words in the current task. Its subagents' reports get half as much again."""
TRAIL_TOKENS = 2400
"""The room for the steps that changed something. It holds about fifty."""
STATE_TOKENS = 2000
"""The room for open tasks, jobs and the last test run."""
DOCUMENTS_TOKENS = 120_000
"""The room for attached documents while they are the subject."""
FIRM_SHARE = 0.7
"""The share of the room that the promised pages may take. The newest step has the rest."""
THREAD_SHARE = 0.75
"""The share of a configured window that the promised pages get however large the preamble is, if the model allows."""
WORDS_SHARE, DOCUMENTS_SHARE, STATE_SHARE = 0.25, 0.5, 0.125
"""The largest shares of the room for the user's words, for documents and for the state."""
PROSE_SHARE = 0.2
"""The share of the room that the agent's own words in the current task may take even in a small window."""
WINDOW_TAIL_SHARE = 0.3
"""With a window, the tail's share of `low_water`. The other parts seldom use more than the rest."""
FULLEST_SHARE = 0.65
"""The share of the room up to which an eviction adds optional text. The rest stays free, so that the epoch lasts."""
PASTE_SHARE = 0.75
"""The larger share that applies while a long paste is being worked on."""
RESUMED_SHARE = 0.3
"""The share of the usual sizes that is brought back from before a client's own compaction."""
LEAST_TAIL_SHARE = 0.3
"""The tail's least share of what an eviction keeps in a chat, however much the user has written."""
STUB_TOKENS = 300
"""Every message that stays gets this much before any gets more."""
LEAST_CUT_TOKENS = 120
"""Cutting a text saves nothing below this, since the receipt takes a third of it."""
GAP_TOKENS = 36
"""For the note on each run of messages that left, and for what the API may need between its two sides."""
OPENING_LINE_CHARS = 140
"""How much is kept of the opening of an old answer, which often holds its verdict."""
ANSWERED_ENDING_CHARS, ENDING_CHARS = 600, 320
"""How much is kept of the end of a reply that is not kept whole: for one of the newest few, and for an older one."""
COMMAND_LINE_CHARS, OUTPUT_CHARS = 320, 240
"""How much the trail shows of a command, and of its output."""
NAMED_LOOKS, LOOK_CHARS = 2, 80
"""The longest run of searches that the trail names one by one, and the length of each. A longer run is only counted."""
HABIT_CHARS = 1600
"""How much the trail shows of the newest command of each kind. It holds a commit with its message."""
TROUBLE_LINES, TEST_LINES = 3, 16
"""The most failing lines in the trail, and for the last test run."""
LISTED_FILES = 12
"""The most files that one line names."""
RECENT_TURNS = 4
"""For how many of the newest turns the trail lists steps. An older turn has one line, which then never changes."""

# Which text of files stays.
LEAST_PIECE_LINES, CONTAINER_LINES, MOST_PIECE_LINES = 6, 40, 240
"""Short definitions are joined up to the first size.

A class is split above the second, and anything above the third.
"""
KEPT_WORTH = 3.5e-5
"""The least worth for which an eviction quotes a piece of a file, in blind steps avoided per token. Fitted."""
TOUCH_WORTH = 1.5e-4
"""The least worth for which a touch quotes a piece. Fitted."""
LEAST_TOUCH_TOKENS = 80
"""A smaller touch is not worth its frame."""
SCORED_FILES = 40
"""How many of the most recently seen files are scored."""
COOLING = 0.75
"""For each step back, a mention counts this much less in the keep score."""
HOT_STEPS = 24
"""After this many steps a mention counts for nothing."""
TOUCH_SHARE = 0.2
"""The share of the room that one step may page in."""
