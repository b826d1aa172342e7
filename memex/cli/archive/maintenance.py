"""`verify` and `compact`. They work with the server up or down."""

from memex.cli.options import AsJson, ConfigFile, DataDir, TenantName
from memex.cli.output import fail, print_json, say

_LISTED = 50


def verify(
    tenant: TenantName = None, config: ConfigFile = None, data_dir: DataDir = None, as_json: AsJson = False
) -> None:
    """Check every record against its checksum, and that none names a missing page. Exits with 1 on damage."""
    from memex.cli.connection import connect

    with connect(config, data_dir, tenant) as archive:
        report = archive.send("GET", "verify").json()
    if as_json:
        print_json(report)
    elif report["ok"]:
        say(f"The archive is sound: {report['pages']:,} messages in {report['records']:,} records.")
    for problem in () if as_json else report["problems"][:_LISTED]:
        where = ", ".join([f"tenant {problem['tenant']}", *problem["sessions"][:3]])
        say(f"{problem['message']} ({where})")
    if not report["ok"]:
        more = " --json lists more." if report["problem_count"] > _LISTED and not as_json else ""
        fail(f"Problems: {report['problem_count']:,}.{more} Restore a backup, or forget the sessions concerned.")


def compact(config: ConfigFile = None, data_dir: DataDir = None, as_json: AsJson = False) -> None:
    """Compress the archive and rewrite its files, so that what was forgotten is in none of them."""
    from memex.cli.connection import connect

    with connect(config, data_dir) as archive:
        answer = archive.send("POST", "compact").json()
    if as_json:
        return print_json(answer)
    return say(
        f"The archive took {answer['bytes_before'] / 1e6:,.1f} MB and takes {answer['bytes_after'] / 1e6:,.1f} MB."
    )
