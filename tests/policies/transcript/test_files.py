"""What is known of a file, and when it stops being known."""

import pytest

from memex.policies.transcript import files
from tests.support.pager import bash, call, edit, read, source, steps_of, user

TEXT = source("tax")
OLD, NEW = "def tax_part_3(rows, limit):", "def rounded_tax(rows, limit):"


def known(messages, path="/shop/tax.py"):
    return "".join(span.text for span in files.after(steps_of(messages)).files[path].spans)


def test_an_edit_is_made_only_if_it_succeeded():
    start = read("/shop/tax.py", TEXT)
    assert known([*start, *edit("/shop/tax.py", OLD, NEW)]) == TEXT.replace(OLD, NEW)
    assert known([*start, *edit("/shop/tax.py", OLD, NEW, "Nope", failed=True)]) == TEXT
    assert known([*start, *edit("/shop/tax.py", OLD, NEW, "Vielleicht.")]) == ""
    assert known([*start, *edit("/shop/tax.py", "rows", "lines", replace_all=True)]) == TEXT.replace("rows", "lines")


@pytest.mark.parametrize(
    "later",
    [
        bash("rm tax.py"),
        bash("git mv /shop /store"),
        call("Read", {"file_path": "/shop/tax.py"}, "File does not exist."),
        call("Read", {"file_path": "/shop/tax.py"}, "<system-reminder>The file is empty.</system-reminder>"),
        call("append_file", {"path": "/shop/tax.py", "content": "a\nb\nc\n"}, "ok"),
        call("Task", {"description": "Fix the rounding", "prompt": "Go."}, "All done."),
        call("run_codemod", {}, "ok"),
        user("<system-reminder>Note: /shop/tax.py was modified, either by the user or by a linter.</system-reminder>"),
        user("<bash-input>git pull</bash-input>"),
        edit("tax.py", OLD, NEW),
    ],
)
def test_a_file_that_may_have_changed_is_not_known(later):
    assert known([*read("/shop/tax.py", TEXT), *later]) == ""


def test_a_file_stays_known_over_what_cannot_have_changed_it():
    harmless = [*bash("pytest -q && git commit -am x"), *bash("sed -i s/a/b/ other.py"), *bash("gofmt -w .")]
    harmless += call("Task", {"description": "Review the diff", "prompt": "Go."}, "It is fine.")
    assert known([*read("/shop/tax.py", TEXT), *harmless]) == TEXT


def test_files_of_one_name_in_two_folders_are_kept_apart():
    messages = [*read("settings.py", TEXT), *read("billing/settings.py", source("fee")), *edit("settings.py", OLD, NEW)]
    assert known(messages, "settings.py") == TEXT.replace(OLD, NEW)
    assert known(messages, "billing/settings.py") == source("fee")


def test_a_reading_that_disagrees_replaces_all_that_was_known():
    part = call("Read", {"file_path": "/shop/tax.py", "offset": 2, "limit": 1}, "     2\t    return None")
    assert known([*read("/shop/tax.py", TEXT), *part]) == "    return None\n"


def test_a_wording_counts_as_success_once_a_reading_has_borne_it_out():
    first, second = (
        edit("/shop/tax.py", OLD, NEW, "Modifié."),
        edit("/shop/tax.py", "limit + 5", "limit + 50", "Modifié."),
    )
    edited = TEXT.replace(OLD, NEW)
    assert "limit + 50" in known([*read("/shop/tax.py", TEXT), *first, *read("/shop/tax.py", edited), *second])
    assert known([*read("/shop/tax.py", TEXT), *first, *read("/shop/tax.py", TEXT), *second]) == ""


def test_what_follows_a_cut_in_a_commands_output_is_not_taken_for_the_file():
    head, tail = TEXT.split(OLD)
    assert known(bash("cat /shop/tax.py", f"{head}def tax_pa…900 tokens truncated…{tail}")) == head


def test_signs_of_somebody_elses_work_end_what_was_seen_in_earlier_turns():
    start = [*read("/shop/tax.py", TEXT), *read("/shop/fee.py", source("fee")), *user("Review my new commit.")]
    assert known([*start, *bash("git show --stat", " tax.py | 4 ++--")]) == ""
    assert known([*start, *bash("git show --stat", " fee.py | 4 ++--")]) == TEXT
    assert known([*start, *read("/shop/fee.py", source("levy"))]) == ""
