"""The upstream's reported usage has the last word on what an attached document takes."""

import pytest

from memex.evals.harness.scripted import Say
from tests.dialects.test_documents import part, pdf
from tests.support.chat import assistant, post, user


@pytest.mark.parametrize("attached", [{"type": "file", "file": {"file_id": "file-1"}}, part("chat", pdf(6))])
@pytest.mark.parametrize("billed", [3000, 30_000])
def test_usage_corrects_a_documents_size_and_not_the_count_of_other_conversations(start, upstream, attached, billed):
    upstream.script = lambda _: Say(usage={"prompt_tokens": billed, "completion_tokens": 1})
    rig, history = start(window_tokens=64_000), [user([attached])]
    for _ in range(6):
        history += [assistant("OK."), user("And?")]
        response = post(rig, history)
    assert int(response.headers["x-memex-tokens-in"]) == pytest.approx(billed, rel=0.02)
    other = [user("word " * 20_000), assistant("OK."), user("word " * 20_000)]
    assert post(rig, other).headers["x-memex-action"] == "passthrough"
