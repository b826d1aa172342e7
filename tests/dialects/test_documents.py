"""Attached documents are counted by their pages, and come back whole."""

import base64
import json
import random
import zlib

import pytest

from memex.config.model_specs import resolve_spec
from memex.dialects import DIALECTS
from memex.dialects.documents import pdf_pages
from memex.policies import tokens
from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.dialects.test_through_proxy import every_dialect


def pdf(pages, scan_bytes=0, packed=False):
    """The outline of a PDF with one scanned image. `packed` compresses its page objects, as newer writers do."""
    objects = b"<</Type/Pages/Count %d>>" % pages + b"<< /Type /Page /Parent 1 0 R >>" * pages
    if packed:
        objects = b"<</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n%s\nendstream" % zlib.compress(objects)
    scan = random.Random(pages).randbytes(scan_bytes)
    return b"%%PDF-1.7\n1 0 obj%s endobj\n2 0 obj<</Subtype/Image>>stream\n%s\nendstream\n%%%%EOF" % (objects, scan)


def part(dialect, content, kind="application/pdf"):
    data = base64.b64encode(content).decode()
    return {
        "chat": {"type": "file", "file": {"filename": "a", "file_data": f"data:{kind};base64,{data}"}},
        "responses": {"type": "input_file", "filename": "a", "file_data": f"data:{kind};base64,{data}"},
        "messages": {"type": "document", "source": {"type": "base64", "media_type": kind, "data": data}},
    }[dialect]


def size(dialect, *parts):
    message = DIALECTS[dialect].read(json.dumps({"role": "user", "content": parts}).encode())
    return sum(tokens.count_media(item, resolve_spec("claude-opus-5-5", {})) for item in message.media)


@every_dialect
@pytest.mark.parametrize("packed", [False, True])
def test_a_scan_counts_by_its_pages_and_not_by_its_bytes(name, packed):
    assert size(name, part(name, pdf(3, 1_500_000, packed))) == size(name, part(name, pdf(3))) == 4500
    assert size(name, part(name, pdf(40, 0, packed))) == 60_000


def test_a_text_file_counts_by_its_length():
    assert size("responses", part("responses", b"a,b\n" * 30_000, "text/csv")) == 30_000


@pytest.mark.parametrize(
    "content",
    [b"", b"/Type /Page", b"%PDF-1.7 /ObjStm stream\nnot zlib", b"%PDF-1.7" + b"/ObjStm stream\n" * 50_000],
    ids=["empty", "no PDF", "encrypted", "many streams"],
)
def test_a_file_that_shows_no_pages_is_still_counted(content):
    assert pdf_pages(content) == 0 and size("messages", part("messages", content)) >= 1500


def test_a_stream_that_inflates_without_end_is_cut_off():
    bomb = zlib.compress(bytes(40 << 20) + b"/Type/Page", 1)
    assert pdf_pages(b"%PDF-1.7 /Type/Page /ObjStm stream\n" + bomb) == 1


@every_dialect
@pytest.mark.parametrize(("pages", "fits"), [(1, True), (8, False)])
def test_an_opened_page_comes_with_its_whole_document_where_that_fits(start, provider, name, pages, fits):
    attached = part(name, pdf(pages, 3000))
    data = base64.b64encode(pdf(pages, 3000))
    http, client = start(window_tokens=12_000), Conversation(name)
    client.user("Hello.").send(http)
    client.user([attached]).send(http)
    client.user([part(name, pdf(1, 10))]).send(http)
    for number in range(30):
        client.user(f"{number} {'filler ' * 900}").send(http)
        if data not in provider.exchanges[-1].raw and provider.exchanges[-1].tokens < 6500:
            break
    answers = [Say("A contract."), Say("", (("memory_open", {"page_id": "2"}),))]
    provider.script = lambda _: answers.pop()
    client.user("Look again.").send(http)
    before, after = (seen.raw for seen in provider.exchanges[-2:])
    assert (data in before, data in after, b"did not fit" in after) == (False, fits, not fits)


@every_dialect
def test_two_large_scans_stay_in_view_while_they_are_asked_about(start, provider, name):
    http, client = start(window_tokens=32_000), Conversation(name)
    scans = [pdf(3, 1_500_000), pdf(3, 1_500_001)]
    client.user([part(name, scan) for scan in scans]).send(http)
    response = client.user("And the second one?").send(http)
    assert (response.headers["x-memex-action"], response.headers["x-memex-budget"]) == ("passthrough", "ok")
