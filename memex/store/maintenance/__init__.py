"""Work on the archive as a whole: `forgetting`, `verification`, the `portable` export, and `importing` one.

Verification also derives each message's id again from its content and its parent, and checks that every view and
session hangs on an unbroken chain of messages. So no receipt names a missing page.
"""
