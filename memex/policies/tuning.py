"""Every number that decides when to evict and what stays, with its unit and its origin.

A number marked *fitted* comes from `python -m memex.evals.training.sweep`, which replays agent logs under a range of
values. One marked *promised* is part of what the manual promises. The others were chosen, and their notes say why.
Tokens are o200k tokens unless a note says otherwise.
"""

# The whole bill. These define the measure, and are in the model's own tokens.
OUTPUT_PRICE = 5.0
"""An output token, in fresh input tokens, for a model with no price in dollars. It is Anthropic's ratio."""
REREAD_TOKENS, REREAD_OUTPUT_TOKENS = 2500, 250
"""What a model reads and writes to get back something that its view had lost."""

# When to evict.
DEAREST = 1.045
"""The most that a conversation may have cost, as a multiple of going direct. Promised as 1.05, less room for error."""
RENT_PER_PRICE = 1.5
"""Evict once the tokens that would leave have cost this many times the eviction. Fitted."""
LEAST_DROP_TOKENS = 16_000
"""A smaller eviction saves less than the steps that it leaves blind would cost. Fitted."""
GUESSED_KEPT_TOKENS = 14_000
"""What an eviction is taken to keep, until one has been planned. It is low, so that the first is planned in time."""
SMALL_PREAMBLE_TOKENS = 16_000
"""Adding the memory tools has the provider cache the preamble anew. Up to this size that is always paid for."""
TOOLS_SHARE_OF_SAVING = 0.03
"""Behind a larger preamble they wait for a cold cache, or until they cost this share of what has been saved."""
CARRIED_REQUESTS = 30
"""For so many requests a token that joins a view is taken to stay there. It is about half of a usual epoch."""
COMPACTION_MARGIN_TOKENS = 40_000
"""How far below a client's own limit a view stays, in the model's tokens. Claude Code compacts 33,000 short of it."""
NOMINAL_WINDOW_TOKENS = 64_000
"""With no window set, recall and touches get the budgets that they would have in a window of this size."""
UNKNOWN_CAPACITY_TOKENS = 10_000_000
"""What a model is taken to accept until it says otherwise: all that a session can hold."""

# How much of a history is read. These bound the work on one request, and were chosen far above what real logs need.
READ_PAGES = 1000
"""Between once and twice so many of the newest pages are read as steps."""
OPENING_PAGES = 64
"""So many of the oldest messages are read as well, and a task is looked for among so many of the newest."""
TRAILING_PAGES = 8
"""The most notices that a client is taken to put behind a step or ahead of a user's message."""
COMMAND_CHARS, SCRIPT_CHARS = 200_000, 8000
"""A longer command, with and without its here-documents, is not parsed, and so may have changed any file."""
FILE_CHARS = 400_000
"""A longer result is not taken for a file's text."""
NAMED_CHARS = 8000
"""Names are looked for in so much of each text."""
STATUS_CHARS = 400
"""A result says how its call ended within so many characters."""

# What a history's shape means. These were chosen by reading the logs of Claude Code, Codex and pi.
LEAST_FILE_LINES = 3
"""A shorter result may be any remark, in any language, so it is not taken for a file's text."""
FRAME_LINES = 4
"""A client puts at most so many lines of its own around a numbered file."""
LONGEST_LINE_CHARS = 2000
"""Clients cut a line of this length, often without saying so."""
DISTINCT_CHARS = 12
"""A shorter line is too common to identify a place in a file."""
SLIGHT_BYTES = 24
"""A message this short, such as "the second one", is an answer and not a task."""
REPEATS = 3
"""A turn that comes so often is a routine, such as a heartbeat."""
TRUSTED_TURNS = 2
"""Text that was last seen more turns ago is not quoted, since the user or another agent may have changed it unseen."""
CORRECTIONS = 8
"""So many of the things that the user has said since the current task are promised with it."""
ANSWERED_TURNS = 5
"""So many of the user's newest messages keep the reply that they answer, or its end."""
SOURCE_STEPS, SOURCE_CHARS, SOURCE_TURNS = 4, 200, 24
"""A task's source is fetched within so many steps, is at least so long, and matters for so many of the user's turns."""
PASTE_TOKENS = 2000
"""In a chat, a longer message is a document that the next turns are about."""
SUBJECT_TURNS, SUPERSEDED_TURNS = 24, 6
"""A document is the subject for so many turns, or for the second number once another has come."""
ASIDE_CHARS = 2000
"""The most that a client is taken to add to a result in the user's name."""
OPENING_CHARS = 48
"""Notices that open alike for so many characters are of one kind."""

# How an eviction shares out its room. With a window, the sizes scale with `low_water` of the room.
USUAL_KEPT_TOKENS = 26_000
"""What an eviction of an agent's history keeps besides the preamble. The sizes below are for this total."""
TAIL_TOKENS = 5000
"""The recent steps, verbatim. Fitted."""
FILES_TOKENS = 12_000
"""The most for the text of files. Fitted."""
PATHS_TOKENS = 1200
"""For the paths of files whose text is not quoted. It holds about forty."""
WORDS_TOKENS = 20_000
"""The most for the user's earlier messages. It holds all of them in every log that was measured."""
ANSWERED_TOKENS = 4000
"""For the whole replies that the user's newest messages answer. A plan takes about a third of it."""
ANSWERS_TOKENS = 6000
"""For the agent's final answers to earlier tasks: about half for whole ones, and the rest for their endings."""
SOURCES_TOKENS = 8000
"""For the tickets and reviews behind earlier messages of the user."""
PROSE_TOKENS = 10_000
"""The most for the agent's own words in the current task, and for its subagents' reports."""
TRAIL_TOKENS = 2400
"""For the steps that changed something. It holds about fifty."""
STATE_TOKENS = 2000
"""For open tasks, jobs and the last test run."""
DOCUMENTS_TOKENS = 120_000
"""The most for attached documents while they are the subject."""
FIRM_SHARE = 0.7
"""Of the room. What is promised may take this much, so that the newest step has the rest."""
THREAD_SHARE = 0.75
"""Of a set window. What is promised has this much room however large the preamble is, if the model can take it."""
WORDS_SHARE, DOCUMENTS_SHARE, STATE_SHARE = 0.25, 0.5, 0.125
"""Of the room: the most for the user's words and for documents, and what state may take even in a small window."""
PROSE_SHARE = 0.2
"""Of the room, what the agent's own words in the current task may take even in a small window."""
WINDOW_TAIL_SHARE = 0.3
"""With a window, the tail's share of `low_water`. The other parts seldom use more than the rest."""
FULLEST_SHARE = 0.65
"""Of the room. An eviction fills no more than this with what is not promised, so that its epoch lasts."""
PASTE_SHARE = 0.75
"""The same while a long paste is being worked on."""
RESUMED_SHARE = 0.3
"""Of the usual sizes, for what is brought back from before a client's own compaction."""
LEAST_TAIL_SHARE = 0.3
"""Of what an eviction keeps, the least for the tail of a chat, however much the user has written."""
STUB_TOKENS = 300
"""Every message that stays gets this much before any gets more."""
LEAST_CUT_TOKENS = 120
"""Cutting a text saves nothing below this, since the receipt takes a third of it."""
GAP_TOKENS = 36
"""For the note on each run of messages that left, and for what the API may need between its two sides."""
OPENING_LINE_CHARS = 140
"""The opening of an old answer, which often holds its verdict."""
ANSWERED_ENDING_CHARS, ENDING_CHARS = 600, 320
"""The end of a reply that is not kept whole: for one of the newest few, and for an older one."""
COMMAND_LINE_CHARS, OUTPUT_CHARS = 320, 240
"""In the trail: the most of a command, and of its output."""
NAMED_LOOKS, LOOK_CHARS = 2, 80
"""A run of up to so many searches names each, in so many characters. A longer run is only counted."""
HABIT_CHARS = 1600
"""The most of the newest command of each kind. It holds a commit with its message."""
TROUBLE_LINES, TEST_LINES = 3, 16
"""The most failing lines in the trail, and for the last test run."""
LISTED_FILES = 12
"""The most files that one line names."""
RECENT_TURNS = 4
"""The trail lists steps for so many of the newest turns. Older ones have a line each, which then never changes."""

# Which text of files stays.
LEAST_PIECE_LINES, CONTAINER_LINES, MOST_PIECE_LINES = 6, 40, 240
"""Short definitions are joined up to the first size. A class is split from the second, and anything from the third."""
KEPT_WORTH = 3.5e-5
"""What a token of a file must add to the expected number of steps that are not blind, at an eviction. Fitted."""
TOUCH_WORTH = 1.5e-4
"""The same behind a step that names the file. Fitted."""
LEAST_TOUCH_TOKENS = 80
"""A smaller touch is not worth its frame."""
SCORED_FILES = 40
"""Only the files that were seen most recently are scored."""
COOLING = 0.75
"""For each step back, a mention counts this much less in the keep score."""
HOT_STEPS = 24
"""By then it counts for nothing."""
TOUCH_SHARE = 0.2
"""Of the room, the most that one step may page in."""
