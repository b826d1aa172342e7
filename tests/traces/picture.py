"""Takes the README's picture of the dashboard: `python -m tests.traces.picture docs/dashboard.png`.

A generated agent run goes through the real proxy, with its default policy, to a scripted upstream.
"""

import shutil
import sys

from playwright.sync_api import sync_playwright

from memex.evals.harness.rig import stage
from memex.evals.recall import planted
from tests.support.chat import assistant, system, user
from tests.traces.traffic import caching, talk

SETTINGS = {"index": {"encoder": None}}

if __name__ == "__main__":
    with stage(SETTINGS) as (upstream, rig), sync_playwright() as playwright:
        upstream.script, run = caching(), planted.agent_run(100, 1)
        probe = next(probe for probe in run.probes if not probe.paraphrased)
        history = [
            system("You are a careful engineer."),
            *run.messages,
            assistant("The audit is done."),
            user(probe.question),
        ]
        named = {"x-memex-session": "A long audit", "x-memex-user": "ann"}
        request = talk(rig, history, headers=named, model="gpt-5")[-1].headers["x-memex-request"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1312, "height": 1060}, device_scale_factor=1.5)
        page.goto(f"{rig.url}/dashboard#/requests/{request}?find={max(probe.fact.split(), key=len)}")
        page.wait_for_selector(".sent")
        page.screenshot(path=sys.argv[1])
