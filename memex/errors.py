"""The errors that Memex raises. Each says whose fault it is; the HTTP edge and the CLI translate them once."""


class MemexError(Exception):
    """An expected failure, with a message fit to show as it is."""

    status = 500
    code = "internal_error"

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ConfigError(MemexError):
    """The operator's configuration is wrong."""

    code = "invalid_config"


class BadInput(MemexError):
    """The caller's request or file is malformed. `param` names the field."""

    status = 400
    code = "invalid_request"


class Unauthorized(MemexError):
    """The caller showed no valid key."""

    status = 401
    code = "invalid_api_key"


class Forbidden(MemexError):
    """The caller's key does not allow this."""

    status = 403
    code = "forbidden"


class NotFound(MemexError):
    """The caller named something that its tenant does not have."""

    status = 404
    code = "not_found"


class TooLarge(MemexError):
    """The request is past a size limit, which the message names."""

    status = 413
    code = "request_too_large"


class OverQuota(MemexError):
    """The tenant is past a rate, concurrency or storage limit, which the message names."""

    status = 429
    code = "memex_limit_reached"

    def __init__(self, message: str, *, retry_after_s: float | None = 1) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class UpstreamError(MemexError):
    """The upstream could not be reached, or broke off."""

    status = 502
    code = "upstream_error"


class UpstreamTimeout(UpstreamError):
    """The upstream stayed silent for too long."""

    status = 504
    code = "upstream_timeout"


class ArchiveError(MemexError):
    """The archive cannot be opened, read or written."""

    status = 503
    code = "archive_unavailable"


class ArchiveDamaged(ArchiveError):
    """Stored bytes fail their checksum or are missing."""

    code = "archive_damaged"


class ArchiveConflict(ArchiveError):
    """Another replica changed the conversation first, so this one's copy is out of date."""

    code = "archive_conflict"


class ArchiveInUse(ArchiveError):
    """Another process holds the embedded archive."""

    code = "archive_in_use"
