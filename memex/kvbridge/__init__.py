"""A vLLM KV connector, and the block store behind it.

This package runs inside vLLM's environment and imports nothing else from Memex.

    connector, identity, metrics    the adapter: the only modules that import vLLM
    planner, engine                 what to load and save, decided in the scheduler, and what that needs of vLLM
    groups, checkpoints             the blocks that each kind of layer needs, and catching those that vLLM soon frees
    adapters                        naming a LoRA adapter by its content
    store, ram, device              one worker's transfers; only `device` imports torch
    janitor                         one worker's upkeep: the cap, and compressing cold blocks
    folder, sessions, blockfile     the files that processes share
    jobs, stamps, settings          what the scheduler and workers exchange, the eviction order, and the options

The *engine* is vLLM, and a *block* is its unit of KV cache. A *group* is a set of layers that share blocks. A *slot*
holds one block in RAM. A block's *stamp* is its place in the eviction order. A *tag* is a session's name, hashed with
its tenant's salt. A request's *native hit* is the prefix that vLLM finds in its own cache.

Keys come from vLLM's block hashes, which cover every earlier token, the salt, images and a LoRA adapter. No file holds
a salt. Each combination of weights, vLLM version, dtype, backend, layout, block size and rank has a *namespace* of its
own. A load starts where vLLM's own cache ends, and runs while other requests are served. A save starts after the step
that filled its block, and is dropped if the disk cannot keep up. Eviction takes finished epochs first, and then the
least recently used prefix, from its tail.
"""
