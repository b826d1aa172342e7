"""A vLLM KV connector, and the block store behind it.

This package runs inside vLLM's environment and imports nothing else from Memex.

    connector, identity, metrics    the adapter: the only modules that import vLLM
    planner                         what to load and save, decided in the scheduler
    store, ram, device              one worker's transfers; only `device` imports torch
    folder, sessions, blockfile     the files that processes share
"""
