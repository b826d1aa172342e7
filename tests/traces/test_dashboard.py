"""The dashboard in a real browser. Every test also fails on a script error, or on a request to any other origin."""

import json
import os
import re
import time
from urllib.parse import quote

import pytest

from memex.dialects import DIALECTS
from memex.evals.harness.scripted import Say, tool_call
from tests.promises.world import World
from tests.support.chat import assistant, error, function, in_turn, long_chat, needs_data, post, step, user
from tests.support.process import LONG
from tests.traces import recorded
from tests.traces.traffic import ACME, BOLT, CHEAP_CACHE, FACT, QUESTION, TENANTS, caching, report_of, talk

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.xdist_group("browser")

MARKUP = "<img src=x onerror=alert(1)><b id=planted>"


@pytest.fixture(scope="module")
def browser():
    if not (program := os.environ.get("MEMEX_TEST_BROWSER")):
        pytest.skip("MEMEX_TEST_BROWSER is not set; `source .ci/programs/browser` sets it")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=program) as running:
        yield running


@pytest.fixture
def visit(browser):
    faults, origins, page = [], [], browser.new_page()
    page.on("request", lambda request: request.url.startswith(tuple(origins)) or faults.append(request.url))
    page.set_default_timeout(60_000)
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    # The browser logs every refused request, and asking for a key begins with one.
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))

    def go(rig, path=""):
        origins.append(rig.url)
        page.goto(f"{rig.url}/dashboard{path}")
        return page

    yield go
    page.close()
    assert faults == []


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def go_to(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def search(page, query):
    go_to(page, "Search")
    expect(button(page, "Search")).to_be_visible()
    page.get_by_role("searchbox").fill(query)
    button(page, "Search").click()


def test_only_the_dashboards_own_files_are_served_and_they_hold_no_address(start):
    rig = start(TENANTS)
    page = rig.http.get("/dashboard/", follow_redirects=True)
    assert rig.http.get("/", follow_redirects=True).text == page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "//" not in page.text and rig.http.get("/dashboard/app.js").status_code == 200
    assert {
        rig.http.get(f"/dashboard/{name}").status_code for name in ("__init__.py", "..%2fapp.py", "no.js", "pages")
    } == {404}


def test_an_empty_dashboard_says_how_to_fill_it_in_light_and_dark(start, visit):
    rig = start()
    page = visit(rig)
    expect(page.locator("main")).to_contain_text(f"OPENAI_BASE_URL={rig.url}/v1")
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 17, 23)")
    go_to(page, "Sessions")
    expect(page.locator("main")).to_contain_text("No sessions yet")
    search(page, "anything")
    expect(page.locator("main")).to_contain_text("Nothing found")
    page.goto(f"{rig.url}/dashboard#/sessions/mx_gone")
    expect(page.get_by_role("alert")).to_contain_text("There is no session")


def test_a_full_dashboard_leads_from_the_totals_to_a_page_and_its_label(start, upstream, visit):
    rig, upstream.script = start(CHEAP_CACHE, shadow={"recall": {"selector": "none"}}), caching()
    last = talk(rig, long_chat(22, {3: FACT, 21: QUESTION}), model="plain")[-1].headers["x-memex-request"]
    total, page = report_of(rig)["total"], visit(rig)
    expect(page.locator(".tile").first).to_contain_text(f"loses {total['cost_ratio'] - 1:.0%}")
    expect(page.locator(".tile").nth(1)).to_contain_text(f"{total['cache_reuse']:.0%}")
    page.get_by_role("img", name="Whole bill over time").hover()
    expect(page.locator(".tip").first).to_contain_text("Through Memex")
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 380")

    go_to(page, "Open this request")
    expect(page.locator(".window")).to_have_count(2)
    assert [picture.locator("rect.recall").count() > 1 for picture in page.locator(".window").all()] == [True, False]
    row = page.locator(".recalled .item").first
    expect(row).to_contain_text(re.compile("Recalled.*shares with the question: .*locker"))
    row.locator("summary").click()
    expect(row.locator("pre mark")).to_have_text(FACT)
    for pressed in (button(row, "Useful"), button(page, "Served")):
        pressed.click()
        expect(pressed).to_have_attribute("aria-pressed", "true")
    page.reload()
    expect(button(row, "Useful")).to_have_attribute("aria-pressed", "true")
    saved = rig.http.get("/memex/v1/feedback").json()["labels"]
    assert [(one["request_id"], one["kind"], one["source"]) for one in saved] == [
        (last, "page", "person"),
        (last, "pair", "person"),
    ]
    button(page, "Previous").click()
    expect(page.locator("main")).to_contain_text("Request 21 of 22")
    expect(button(page, "Previous")).to_be_focused()
    go_to(page, "Overview")
    expect(page.locator(".interval")).to_have_count(1)


def test_text_from_clients_stays_text_on_every_page(start, visit):
    rig, named = start(), {"x-memex-session": MARKUP, "x-memex-workspace": MARKUP}
    sent = post(
        rig, [*long_chat(30, {3: f"{MARKUP} {FACT}"}), user(f"{MARKUP} {QUESTION}")], named, model=MARKUP, user=MARKUP
    )
    page = visit(rig)

    def shows_as_text(selector):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
        expect(page.locator("#planted, main img")).to_have_count(0)

    shows_as_text(".quote")
    shows_as_text("table")
    go_to(page, "Sessions")
    shows_as_text(".item")
    page.locator(".item .title").click()
    shows_as_text("h1")
    page.goto(f"{rig.url}/dashboard#/requests/{sent.headers['x-memex-request']}")
    shows_as_text(".sent")
    go_to(page, "Users")
    shows_as_text(".item .title")
    page.locator(".item .title").click()
    shows_as_text("h1")
    search(page, "locker combination")
    shows_as_text("article pre")
    vote = button(page.locator("article").first, "Not useful")
    for pressed, count in (("true", 1), ("false", 0)):
        vote.click()
        expect(vote).to_have_attribute("aria-pressed", pressed)
        assert len(rig.http.get("/memex/v1/feedback").json()["labels"]) == count


def test_a_tenant_sees_only_its_own_and_the_admin_sees_all(start, visit):
    rig = start(TENANTS)
    post(rig, [user("The acme walrus.")], ACME, model="acme-model")
    other = post(rig, [user("The bolt walrus.")], BOLT, model="bolt-model").headers["x-memex-session"]
    page = visit(rig, "#/search?q=walrus")

    def sign_in(key):
        page.get_by_label("Key").fill(key)
        button(page, "Sign in").click()

    sign_in("wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know that key")
    sign_in("acme-key")
    expect(page.locator("article")).to_contain_text("acme walrus")
    go_to(page, "Overview")
    expect(page.locator("table")).to_contain_text("acme-model")
    assert "bolt" not in page.content() and "acme-key" not in page.url
    search(page, "walrus")
    expect(page.locator("article")).to_have_count(1)
    assert "bolt" not in page.content()
    page.goto(f"{rig.url}/dashboard#/sessions/{other}")
    expect(page.get_by_role("alert")).to_contain_text("There is no session")
    button(page, "Sign out").click()
    sign_in("root")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_label("Tenant").select_option("bolt")
    expect(page.locator("tbody")).to_have_text(re.compile("^boltbolt-model"))


def test_shadow_mode_and_failed_requests_are_shown_for_what_they_are(start, upstream, visit):
    rig, history = start(mode="shadow"), long_chat(30)
    post(rig, history[:-3])
    upstream.script = lambda _: error(429, "Slow down.")
    failed = post(rig, history[:-1]).headers
    page = visit(rig)
    expect(page.locator("main")).to_contain_text(
        re.compile("Shadow mode is on.*A verdict needs 20.*if active.*1 unanswered.*would have served", re.S)
    )
    expect(page.locator(".tile").first).to_contain_text(re.compile(r"(saves|loses) \d+%"))
    page.goto(f"{rig.url}/dashboard#/sessions/{failed['x-memex-session']}/{failed['x-memex-request']}")
    expect(page.locator("main")).to_contain_text(re.compile("status 429.*Would have been served.*did not get", re.S))
    expect(page.get_by_text("Served", exact=True)).to_have_count(0)


def test_on_a_phone_the_overview_shows_every_trial_and_cuts_no_figure_or_name(start, upstream, visit):
    names = [f"a-tenant-with-a-long-name-in-europe-west-{number}" for number in range(5)]
    tenants = {name: {"keys": name} for name in names}
    rig = start({"admin_key": "root", "tenants": tenants}, mode="shadow", active_share=0.5)
    models = [f"openrouter/some-vendor/gpt-5-2026-08-07-preview-{effort}" for effort in ("low", "high")]
    for name, number in [*((names[0], number) for number in range(28)), *((name, 0) for name in names[1:])]:
        post(rig, [user(f"Chat {number}. " * (1 + number))], {"x-memex-key": name}, model=models[number % 2])
    page = visit(rig)
    page.set_viewport_size({"width": 360, "height": 800})
    page.get_by_label("Key").fill("root")
    button(page, "Sign in").click()
    trials = page.locator(".card", has_text="Active against shadow sessions")
    expect(trials).to_have_count(5)
    expect(trials.first).to_contain_text(re.compile(r"[+−]\$[\d.]+ to [+−]\$[\d.]+"))
    expect(page.locator(".stacks")).to_contain_text(re.compile(".*".join(sorted(models)) + "|" + ".*".join(models)))
    cut = """() => [...document.querySelectorAll("main :is(td, .name, .scroll, .tile b, .option > *)")]
        .filter((one) => one.getBoundingClientRect().right > 360 || one.scrollWidth > one.clientWidth + 1)
        .map((one) => one.textContent)"""
    assert page.evaluate(cut) == []


def test_with_mode_off_the_overview_says_that_nothing_is_recorded(start, visit):
    rig = start(mode="off")
    post(rig, [user("Hello.")])
    page = visit(rig)
    expect(page.locator("main")).to_contain_text("Memex is off")
    expect(page.locator("main")).not_to_contain_text("No requests yet")


def test_shadow_mode_offers_the_setting_that_its_verdict_is_about_or_none(start, visit, tmp_path):
    for turns, offered in ((21, False), (50, True)):
        rig = start({"data_dir": tmp_path / str(turns)}, mode="shadow", window_tokens=3000)
        talk(rig, long_chat(turns), model="plain")
        verdict, page = report_of(rig)["what_ifs"][0]["verdict"], visit(rig)
        card = page.locator(".card", has_text="Shadow mode is on")
        expect(card).to_contain_text(verdict["text"])
        assert verdict["helps"] == offered
        expect(card.locator("pre")).to_have_text([re.compile("active_share: 0.1\\s+window_tokens: 3000")] * offered)


def test_a_requests_page_explains_its_eviction_and_finds_all_that_the_model_saw(start, upstream, visit):
    rig, history = start(), [user("Look around."), *step("a", "nothing"), *long_chat(40, {5: FACT})[1:], user("Hm?")]
    upstream.script = in_turn(Say(None, [tool_call("c1", "memory_search", {"query": "locker"})]), Say("4417"))
    request = post(rig, history, tools=[function("probe_disk")], model="plain").headers["x-memex-request"]
    page = visit(rig, f"#/requests/{request}")
    expect(page.locator(".eviction")).to_contain_text(re.compile(r"The eviction (added|saved) [\d,]+ tokens"))
    expect(page.locator(".sent .message.user").first).to_contain_text("the first or the current task")
    expect(page.get_by_text("Considered, not sent").first).to_be_hidden()
    for wanted, place in (("4417", "of the memory tools"), ("probe_disk", "the tools on offer")):
        page.get_by_role("searchbox").fill(wanted)
        button(page, "Find").click()
        expect(page.locator("main")).to_contain_text(re.compile(f"“{wanted}” is in .*{place}"))
    page.goto(f"{rig.url}/dashboard#/requests/{request}")
    link = page.locator(".left .item a").nth(15)
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    expect(page.locator(".target")).to_be_visible()
    page.go_back()
    expect(link).to_be_in_viewport()
    assert page.evaluate("scrollY") == place > 0


def test_escaped_text_is_found_and_marked_and_every_added_block_is_named(start, visit):
    history = [user("Look around."), *step("a", "dull " * 200), *long_chat(40)[1:], *step("b", json.dumps(["Müller"]))]
    page = visit(rig := start(), f"#/requests/{post(rig, history).headers['x-memex-request']}")
    expect(page.locator(".part.added", has_text="<memex-gap>").first).to_contain_text("Memex added: gap")
    expect(page.locator(".eviction")).to_contain_text("long already when it first arrived")
    page.get_by_role("searchbox").fill("MÜLLER")
    button(page, "Find").click()
    expect(page.locator(".sent mark")).to_have_text(r"M\u00fcller")


def test_search_results_say_whose_they_are_and_fold_the_unlikely_away(start, visit):
    rig = start()
    post(rig, [user("Good morning."), assistant("Hello."), user("My dentist is Dr Okoro.")], user="ann")
    post(rig, [user("My dentist has retired.")], {"x-memex-session": "errands"}, user="bob")
    page = visit(rig)
    search(page, "dentist")
    expect(page.locator("article", has_text="Okoro")).to_contain_text(re.compile("#2 of Good morning.*ann"))
    expect(page.locator("article", has_text="retired")).to_contain_text(re.compile("#0 of errands.*bob"))

    def doubted(route):
        hits = route.fetch().json()["results"]
        route.fulfill(json={"results": [hit | {"confidence": 0.01} for hit in hits]})

    page.route("**/memex/v1/search*", doubted)
    button(page, "Search").click()
    expect(page.locator("main")).to_contain_text("Nothing found")
    expect(page.locator("article:visible")).to_have_count(0)
    page.get_by_text("2 unlikely results").click()
    expect(page.locator("article:visible")).to_have_count(2)


def text_on(page, url, request):
    page.goto(f"{url}/dashboard#/requests/{request}?all=1")
    expect(page.locator("h2 code")).to_have_text(request)
    return "".join(page.locator(".sent .part:not(.thinking, .other) pre").all_text_contents()).replace("\n", "")


@pytest.mark.parametrize("dialect", DIALECTS if LONG else ["messages"])
def test_the_text_on_a_requests_page_is_what_the_upstream_got(tmp_path, visit, dialect):
    with World(tmp_path) as world:
        talked = list(world.start(3).talk(world.chat(dialect), 24))
        assert any(len(rounds) > 1 for _, _, rounds in talked) and "<memex-catalog>" in talked[-1][2][0].text
        page = visit(world.rig)
        for _, response, rounds in talked[1::11]:
            shown = text_on(page, world.rig.url, response.headers["x-memex-request"])
            assert shown == recorded.words_of(rounds[0].body)


@needs_data
@pytest.mark.skipif(not LONG, reason="it replays real logs with the encoder")
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("log", ["claude-code-1.jsonl", "pi.jsonl"])
def test_so_it_is_on_real_logs(start, upstream, visit, log, dialect):
    rig = start(
        {"index": {}, "upstreams": {"main": {"base_url": upstream.url, "dialects": list(DIALECTS)}}},
        window_tokens=32_000,
    )
    replies = list(recorded.replay(rig, upstream, log, dialect, {"x-memex-session": "log"}, 70))
    page = visit(rig)
    assert replies[-1].headers["x-memex-action"] == "paged"
    for reply, seen in list(zip(replies, upstream.seen, strict=True))[::-9]:
        assert text_on(page, rig.url, reply.headers["x-memex-request"]) == recorded.words_of(seen.json)


def test_a_user_finds_what_the_model_lost_and_puts_it_right(start, upstream, visit):
    name, wrong = "長い名前/?#%" * 25, "The staging port is 8443."
    rig, history = start(), [*long_chat(60), user("Which port?")]
    history[110] = assistant(wrong + " Or so I believe." * 30)
    named = {"x-memex-session": name.encode()}
    post(rig, history[:-2], named, user="zoë")
    page = visit(rig, "#/sessions")
    page.set_viewport_size({"width": 380, "height": 800})

    def fits():
        assert page.evaluate("document.documentElement.scrollWidth") <= 380

    page.get_by_role("searchbox").fill("staging port")
    button(page, "Find").click()
    expect(page.locator(".item .quote")).to_contain_text(wrong)
    fits()
    page.locator(".item .title").click()
    expect(page.locator(".target")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("staging port")
    page.goto(f"{rig.url}/dashboard?user=zoë#/sessions/{quote(name, safe='')}")
    expect(page.locator("h1")).to_have_text(name)
    assert page.evaluate("scrollY") == 0
    fits()

    history[110], history[20] = history[20], history[110]
    request = post(rig, history[:-2], named, user="zoë").headers["x-memex-request"]
    page.goto(f"{rig.url}/dashboard#/requests/{request}?find=8443")
    expect(page.locator("main")).to_contain_text("No message of this view holds")
    fits()
    button(page.locator(".left .item").first, "Correct").click()
    page.get_by_label("What is right").fill("The staging port is 9000.")
    page.get_by_label("Also delete").check()
    button(page, "Pin the correction").click()
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.locator(".items", has_text="8443")).to_have_count(0)
    post(rig, history, named, user="zoë")
    assert "9000" in upstream.seen[-1].text and "8443" not in upstream.seen[-1].text

    go_to(page, "Transcript")
    button(page, "Unpin").click()
    button(page.locator("dialog"), "Unpin").click()
    expect(button(page, "Unpin")).to_have_count(0)
    for pressed, left in (("Cancel", 2), ("Forget", 0)):
        button(page.locator("main"), "Forget").click()
        button(page.locator("dialog"), pressed).click()
        expect(page.locator("dialog")).to_have_count(0)
        assert rig.http.get("/memex/v1/sessions").json()["total"] == left


def test_sessions_come_in_pages_and_are_found_by_id_or_user_and_a_user_is_erased(start, visit):
    rig = start()
    post(rig, [user("I never eat peanuts.")], {"x-memex-workspace": "w"}, user="user1")
    sent = [post(rig, [user(f"Chat {number}.")], user=f"user{number % 2}").headers for number in range(50)]
    page = visit(rig, "#/sessions")
    button(page, "Older").click()
    expect(page.locator(".item .title")).to_have_text([re.compile("^I never eat")])
    for query, count in ((sent[7]["x-memex-request"], 1), (sent[7]["x-memex-session"], 1), ("user1", 26)):
        page.goto(f"{rig.url}/dashboard#/sessions?q={query}")
        page.reload()
        expect(page.locator(".item")).to_have_count(count)
        expect(page.locator(".items")).to_contain_text("Chat 7.")
    page.get_by_role("link", name="user1").first.click()
    expect(page.locator(".card", has_text="Profile")).to_contain_text("never eat peanuts")
    button(page, "Erase this user").click()
    button(page, "Erase").click()
    expect(page.locator(".item .title")).to_have_text(["user0"])


def test_old_traffic_and_any_period_are_shown(start, visit, monkeypatch):
    rig, now = start(), time.time
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: now() - 9 * 86_400)
        sent = post(rig, [user("A walrus.")]).headers
    page_id = rig.http.get(f"/memex/v1/sessions/{sent['x-memex-session']}/pages").json()["pages"][0]["id"]
    label = {"query": "walrus", "session": sent["x-memex-session"], "page_id": page_id, "useful": True}
    rig.http.post("/memex/v1/feedback", json=label).raise_for_status()
    page = visit(rig, "?model=gpt-4o")
    expect(page.locator("main")).to_contain_text("1 useful")
    expect(page.get_by_label("Period")).to_have_value("0")
    page.goto(f"{rig.url}/dashboard?since=3d")
    expect(page.locator("main")).to_contain_text("No requests match")
    expect(page.get_by_label("Period").locator(":checked")).to_have_text("Last 3d")
