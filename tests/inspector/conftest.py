"""Real Chromium against the real server."""

import asyncio
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.processes import free_port

MISSING = "The inspector's browser tests need `chromium` on PATH. On Debian: apt-get install chromium."
PATIENCE_MS = 30_000
REPORT_VIOLATIONS = "addEventListener('securitypolicyviolation', e => console.error('CSP: ' + e.violatedDirective))"

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def chromium():
    """The address of one browser for all tests. Each test's page has cookies and storage of its own."""
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)(MISSING)
    port = free_port()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # each test's own loop ends with it
        playwright = runner.run(async_playwright().start())
        browser = runner.run(playwright.chromium.launch(executable_path=path, args=[f"--remote-debugging-port={port}"]))
        yield f"http://127.0.0.1:{port}"
        runner.run(browser.close())
        runner.run(playwright.stop())


@pytest.fixture
async def visitor(chromium, server):
    """A page that has not signed in. A script error, a console error or a CSP violation fails the test."""

    def note(message):
        # Chromium also logs each refusal by the API, which the page shows and tests provoke.
        refusal = "status of 4" in message.text and "/inspector/static/" not in message.location["url"]
        if message.type == "error" and not refusal:
            errors.append(f"{message.text} {message.location['url']}")

    errors = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(chromium)
        page = await browser.new_page(base_url=server.url, viewport={"width": 1280, "height": 900}, locale="en-US")
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", note)
        page.on("pageerror", lambda error: errors.append(error.stack or str(error)))
        await page.add_init_script(REPORT_VIOLATIONS)
        page.errors = errors
        yield page
        await browser.close()
    assert errors == []


@pytest.fixture
async def page(visitor, server):
    """Signed in as the operator, by the link that `serve` prints. Go on with `await page.goto("/#/entities")`."""
    [site] = server.api.sites
    await visitor.goto(site.welcome(server.url).split()[1])
    await expect(visitor.locator("#who")).to_have_text("operator")
    return visitor
