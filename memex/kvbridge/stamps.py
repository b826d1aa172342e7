"""Eviction order as one number per block: the lowest stamp leaves first.

A stamp is the time of the block's last use, less a microsecond for each block before it in the
prefix. A use stamps the whole prefix, so a block always ranks above those that depend on it. On
disk the stamp is the file's modification time, which every process can see without an index.
"""

STEP_NS = 1000
_YEAR_NS = 365 * 86_400 * 10**9
_RETIREMENT_NS = 40 * _YEAR_NS
_RETIRED_BELOW_NS = 50 * _YEAR_NS  # Just before 2020.


def at_depth(used_ns: int, depth: int) -> int:
    return used_ns - depth * STEP_NS


def is_retired(stamp: int) -> bool:
    return stamp < _RETIRED_BELOW_NS


def retire(stamp: int) -> int:
    """Put a finished epoch's block ahead of every live one in the eviction order. Retired blocks keep their order."""
    return stamp if is_retired(stamp) else stamp - _RETIREMENT_NS


def last_use_ns(stamp: int) -> int:
    return stamp + _RETIREMENT_NS if is_retired(stamp) else stamp
