"""The commands on the archive. They work with the server up or down.

- `reading`, `pins`: look into it, and control what is remembered
- `transfer`, `maintenance`, `reindex`: export, import, back up, check and rebuild it
"""
