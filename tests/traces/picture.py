"""Takes the README's picture of the dashboard: `python -m tests.traces.picture docs/dashboard.png`.

A generated conversation goes through the real proxy to a scripted upstream.
"""

import shutil
import sys

from playwright.sync_api import sync_playwright

from memex.evals.harness.rig import stage
from memex.evals.recall import planted
from tests.support.chat import system, user
from tests.traces.traffic import caching, talk

SETTINGS = {"index": {"encoder": None}, "defaults": {"window_tokens": 6000}}

if __name__ == "__main__":
    with stage(SETTINGS) as (upstream, rig), sync_playwright() as playwright:
        upstream.script, run = caching(), planted.chat(210)
        probe = next(probe for probe in run.probes if not probe.paraphrased)
        history = [system("You are a helpful assistant."), *run.messages, user(probe.question)]
        named = {"x-memex-session": "A long chat", "x-memex-user": "ann"}
        request = talk(rig, history, headers=named)[-1].headers["x-memex-request"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1312, "height": 1120}, device_scale_factor=1.5)
        page.goto(f"{rig.url}/dashboard#/requests/{request}?find={max(probe.question[:-1].split(), key=len)}")
        page.wait_for_selector(".sent")
        page.screenshot(path=sys.argv[1])
