"""Search over the archive. All that it stores can be rebuilt from there.

A *pool* is what one request may search: its session, and any workspace. A *shelf* is the part of the persistent index
that belongs to one end user, workspace and agent. A *mark* says how far a session has been stored there.

- `service`: `Memory`, which answers questions. Start here
- `indexes`: `Memory.index`, which takes in new pages and forgets deleted ones
- `retrieval`: from a question to a recall, hits or a page. `gather` adds the pages of other sessions
- `profiles`: what an end user has said that is meant to last
- `scope`, `workspaces`: which pages a request may see. `sharing` and `secrets` mask credentials in them
- `hot`, `disk`: the indexes in memory, and the persistent one
- `ingest`: keeps both up with the archive
- `models`: the encoder and trained rankers
- `health`: what is broken

The encoder is too slow for everything. It reads what users type, and answers of up to 48 tokens. All else gets rough
vectors, which are stored only for workspaces, and lines of output that repeat earlier words get none. When a question
comes, the encoder also reads the 40 most promising lines of output. Vectors are made newest first, and that work
resumes after a crash.

Where over 250,000 tokens are not indexed yet, as after a restart, a recall searches only the pages that plainly hold
its words. Beyond `index.hot_tokens`, a profile reads the newest 64 pages with statements. A cross-encoder's log-odds
count a quarter, beside the candidate's own.
"""

from memex.policies.recall.tools import Hit, ToolOutput
from memex.search.indexes import Components
from memex.search.scope import Pool, PoolSource
from memex.search.service import Memory

__all__ = ["Components", "Hit", "Memory", "Pool", "PoolSource", "ToolOutput"]
