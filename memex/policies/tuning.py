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
DEAREST = 1.04
"""The most that a conversation may have cost, as a multiple of going direct. Promised as 1.05, less room for error."""
RENT_PER_PRICE = 2.0
"""Evict once the tokens that would leave have cost this many times the eviction. Fitted."""
LEAST_DROP_TOKENS = 16_000
"""A smaller eviction saves less than the steps that it leaves blind would cost. Fitted."""
GUESSED_KEPT_TOKENS = 14_000
"""What an eviction is taken to keep, until one has been planned. It is low, so that the first is planned in time."""
SMALL_PREAMBLE_TOKENS = 16_000
"""Adding the memory tools has the provider cache the preamble anew. Up to this size that is always paid for."""
TOOLS_SHARE_OF_SAVING = 0.1
"""Behind a larger preamble they wait for a cold cache, or until they cost this share of what has been saved."""
CARRIED_REQUESTS = 30
"""For so many requests a token that joins a view is taken to stay there. It is about half of a usual epoch."""
NOMINAL_WINDOW_TOKENS = 64_000
"""With no window set, recall and touches get the budgets that they would have in a window of this size."""
UNKNOWN_CAPACITY_TOKENS = 10_000_000
"""What a model is taken to accept until it says otherwise: all that a session can hold."""
