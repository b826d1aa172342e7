"""The tenth promise: nothing that Memex writes into a view contradicts the history."""

import re

import pytest

from memex.policies.transcript import files
from tests.support.pager import budget_of, steps_of, views
from tests.support.workdir import ROOT, Workdir


def worked(seed, steps):
    """The history, and what the files really held at each length of it."""
    folder, truth = Workdir(seed), {}
    for _ in range(steps):
        folder.step()
        truth[len(folder.messages)] = dict(folder.files)
    return folder.messages, truth


@pytest.mark.parametrize("seed", range(30))
def test_what_is_known_of_a_file_is_what_the_file_holds(seed):
    messages, truth = worked(seed, 80)
    run, known = steps_of(messages), 0
    for count, step in enumerate(run, 1):
        for file in files.after(run[:count]).files.values() if step.end in truth else ():
            real = truth[step.end].get(file.path.removeprefix(f"{ROOT}/"), "").split("\n")
            for span in file.spans:
                known += 1
                assert span.text in "\n".join(real)
                assert not span.exact or span.lines == real[span.first - 1 : span.end - 1]
    assert known > 30


@pytest.mark.parametrize("seed", range(8))
def test_a_view_quotes_only_current_text_and_puts_no_words_in_the_models_mouth(seed):
    (messages, truth), blocks, quoted = worked(seed, 90), set(), 0
    for seen in views(messages, budget_of(9000, low_water=0.5)):
        assert all(message in messages for message in seen.messages if message.role == "assistant")
        for block in set(re.findall("<memex-files>(.*?)\n</memex-files>", seen.text, re.DOTALL)) - blocks:
            blocks.add(block)
            for section in block.split("\n== ")[1:]:
                real = truth[seen.view.length].get(section.partition(" (")[0].removeprefix(f"{ROOT}/"), "")
                for heading, _, text in (part.partition("\n") for part in section.split("\n-- ")[1:]):
                    lines = [re.sub(r"^\d+: ", "", line) for line in text.split("\n")]
                    assert all(line in real for line in lines) if "defines" in heading else text in real
                    if found := re.fullmatch(r"lines (\d+)-(\d+)", heading):
                        assert lines == real.split("\n")[int(found[1]) - 1 : int(found[2])]
                    quoted += 1
    assert quoted
