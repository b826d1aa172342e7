"""How calls ended, and what commands do to files."""

import pytest

from memex.policies.transcript import here_documents, shell
from memex.policies.transcript.changes import Change
from memex.policies.transcript.outcomes import Outcome
from tests.support.pager import bash, call, edit, steps_of

FRAME = "Chunk ID: 1\nWall time: 0.1 seconds\nProcess {}\nOriginal token count: 2\nOutput:\nhello\n"


@pytest.mark.parametrize(
    ("messages", "outcome"),
    [
        (edit("a.py", "x", "y", "No such text in the file."), Outcome.UNKNOWN),
        (edit("a.py", "x", "y", "Datei geändert."), Outcome.UNKNOWN),
        (edit("a.py", "x", "y", ""), Outcome.UNKNOWN),
        (edit("a.py", "x", "y", "Replaced 0 occurrences."), Outcome.UNKNOWN),
        (edit("a.py", "x", "y", "ok", failed=True), Outcome.FAILED),
        (edit("a.py", "x", "y", "<tool_use_error>File has not been read yet.</tool_use_error>"), Outcome.FAILED),
        (edit("a.py", "x", "y", "[Request interrupted by user for tool use]", failed=True), Outcome.REFUSED),
        (edit("a.py", "x", "y", "Permission to use Edit has been denied.", failed=True), Outcome.REFUSED),
        (
            edit("a.py", "x", "y", "Edit applied successfully.\n\nLSP errors detected:\nERROR [3:1] unused"),
            Outcome.SUCCEEDED,
        ),
        (edit("a.py", "x", "y", "apply_patch verification failed: no such lines:\na\nb\nc\nd"), Outcome.FAILED),
        (call("Read", {"file_path": "e.go"}, "error types of the shop\n" * 9), Outcome.UNKNOWN),
        (call("Grep", {"pattern": "e"}, "errors.go\nerror_test.go", failed=False), Outcome.SUCCEEDED),
        (bash("cat notes.txt", "error: this is only a note", failed=False), Outcome.SUCCEEDED),
        (bash("pytest", "Exit code 1\n1 failed"), Outcome.FAILED),
        (bash("make", "cc: no input\n\nCommand exited with code 2"), Outcome.FAILED),
        (call("exec_command", {"cmd": "ls"}, FRAME.format("exited with code 0")), Outcome.SUCCEEDED),
        (call("exec_command", {"cmd": "ls"}, FRAME.format("running with session ID 71")), Outcome.RUNNING),
        (call("frobnicate", {}, "fine"), Outcome.UNKNOWN),
    ],
)
def test_an_outcome_needs_evidence(messages, outcome):
    assert steps_of(messages)[0].actions[0].outcome is outcome


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("grep -rn '>' src | head -5 2>/dev/null", ()),
        ("cd app && git status && ls $(go env GOPATH)/pkg", ()),
        ("git add -A && git commit -m \"$(cat <<'EOF'\nrm -rf x; it's fine\nEOF\n)\"", ()),
        ("CI=1 timeout 60 uv run pytest -q 2>&1 | tail", ()),
        ("git checkout -b topic", ()),
        ("python3 -c 'import json; print(json.load(open(\"a.json\")))'", ()),
        ("sed -i '' 's/a*$/b/' a.py b.py", ("a.py", "b.py")),
        ("echo x >> notes.md", ("notes.md",)),
        ("git mv a.py lib/b.py", ("a.py", "lib/b.py")),
        ("git restore --source=HEAD~1 a.py", ("a.py",)),
        ("gofmt -w .", ("*.go",)),
        ("find . -name '*.ts' -exec sed -i s/a/b/ {} +", ("*.ts",)),
        ("git checkout main", None),
        ("git rebase --abort", None),
        ("make generate", None),
        ("npm run lint:fix", None),
        ("npm run lint -- --fix", None),
        ("ls | xargs rm", None),
        ("echo $(./deploy.sh)", None),
        ("python3 -c 'import fixer; fixer.run()'", None),
        ("python3 - <<'PY'\nimport glob\nfor p in glob.glob('*'): open(p, 'w')\nPY", None),
        ("echo 'unclosed \\", ()),
    ],
)
def test_a_command_changes_the_files_that_it_names_or_else_any(command, changes):
    effects = shell.effects(command)
    assert (None if effects.anything else effects.names) == changes


def test_a_formatter_that_a_commit_runs_is_known_by_its_output():
    hook = "> biome check --write .\nChecked 9 files. {}"
    assert "*.ts*" in shell.effects("git commit -m x", "", hook.format("Fixed 1 file.")).names
    assert not shell.effects("git commit -m x", "", hook.format("No fixes applied.")).names


@pytest.mark.parametrize(
    "patch",
    [
        "--- a/q.sql\n+++ b/q.sql\n@@ -1,2 +1,1 @@\n--- from old/table.sql\n select 1;\n",
        "*** Begin Patch\n*** Update File: q.sql\n@@\n--- from old/table.sql\n select 1;\n*** End Patch",
    ],
)
def test_a_removed_sql_comment_is_a_line_and_no_header(patch):
    (action,) = steps_of(call("apply_patch", {"patch": patch}, "Done"))[0].actions
    assert action.changes == (Change("q.sql", "-- from old/table.sql\nselect 1;\n", "select 1;\n"),)


@pytest.mark.parametrize(
    ("command", "bare", "texts"),
    [
        ("cat > a <<'EOF' && ls\none\n\n  EOF\necho <<B\nB", "cat > a <<EOF && ls\necho <<B", ["one\n\n", ""]),
        ("echo $((1 << n))\ncat <<-X\n<<Y\nX\nY", "echo $((1 << n))\ncat <<X\nY", ["<<Y\n"]),
        ("cat <<EOF\nnever closed", "cat <<EOF\nnever closed", []),
    ],
)
def test_a_here_document_ends_at_its_own_name(command, bare, texts):
    assert here_documents.without_documents(command) == bare
    assert [document.text for document in here_documents.find(command)] == texts
