"""Facts planted early in a long generated chat, and asked for at its end.

A turn has about 130 tokens. The facts stand in the first four fifths of the chat, each as one sentence of a message
about something else. Their values are random, so they cannot be guessed, and an answer is right if it holds the exact
value. Two more facts in the last two turns are controls, which show what the model can do with no archive.

The text is model-written. It goes through the proxy turn by turn with replies that are already written, and only the
probes reach the model, each on a branch of its own. Every view also goes through the fidelity check, which gives the
column `tail order`.
"""
