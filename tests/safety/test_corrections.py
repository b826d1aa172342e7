"""The dashboard's corrections, in a real browser."""

from memex.proxy import auth, peers
from tests.store.archives import texts_in
from tests.support.chat import assistant, post, user
from tests.traces.test_dashboard import browser, button, expect, go_to, pytestmark, visit

__all__ = ["browser", "pytestmark", "visit"]

LISBON, TABS, FRENCH = "I live in Lisbon.", "Never use tabs.", "Always answer in French."


def test_pin_correct_and_delete_act_on_the_one_line_that_they_show(start, upstream, visit):
    rig = start(workspace="team")
    post(rig, [user(f"{LISBON} {TABS} {FRENCH} My password is Tr0ub4dor-x. I never eat liver.")], user="ann")
    page = visit(rig, "#/users/ann")
    lines, dialog = page.locator(".item:has(.what):has-text('strength')"), page.get_by_role("dialog")

    def act(line, name, confirm, text=None):
        button(lines.filter(has_text=line), name).click()
        expect(dialog.locator(".quote")).to_have_text(line)
        if text:
            dialog.get_by_role("textbox").fill(text)
        button(dialog, confirm).click()
        expect(dialog).to_have_count(0)

    expect(lines).to_have_count(4)
    act(TABS, "Pin", "Pin")
    expect(page.locator(".item pre")).to_have_text([TABS])
    act(LISBON, "Correct", "Pin the correction", "I live in Oslo.")
    expect(page.locator(".item pre")).to_have_text([TABS, "I live in Oslo."])
    act(FRENCH, "Delete", "Delete")
    expect(lines).to_have_count(2)
    post(rig, [user("Good morning.")], user="ann")
    words = ("tabs", "liver", "Oslo", "Lisbon", "French", "Tr0ub4dor")
    assert [word for word in words if word in upstream.seen[-1].text] == ["tabs", "liver", "Oslo"]
    assert "Lisbon" not in texts_in(rig.services.engine.archive)


def test_every_user_can_be_found_and_erased_and_a_forget_says_what_stays(start, visit):
    rig, shared = start(), [user("The code is 4417."), assistant("Hello.")]
    post(rig, [user("Hi")], user="..")
    rig.http.post("/memex/v1/pins", json={"text": "Likes tea.", "user": "cy"})
    session, _ = (post(rig, [*shared, user(text)]).headers["x-memex-session"] for text in ("Mine.", "Theirs."))
    page = visit(rig, "#/users")
    for name in ("..", "cy"):
        go_to(page, name)
        button(page, "Erase this user").click()
        button(page, "Erase").click()
        expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_text("No end users yet")).to_be_visible()
    button(visit(rig, f"#/sessions/{session}").locator("main"), "Forget").click()
    button(page.get_by_role("dialog"), "Forget").click()
    expect(page.get_by_role("dialog", name="Some of its text stays")).to_contain_text("2 messages")


def test_the_owners_link_opens_it_where_the_server_has_made_a_key(start, visit, monkeypatch):
    monkeypatch.setattr(peers, "can_tell", lambda: False)
    rig = start()
    page = visit(rig, auth.dashboard_link(rig.url, rig.services.settings.config).partition("/dashboard")[2])
    go_to(page, "Users")
    expect(page.get_by_text("No end users yet")).to_be_visible()
    assert "key" not in page.url
