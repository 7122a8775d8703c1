from playwright.async_api import expect

from tests.harness.test_shared_budgets import BUDGET, LIMIT, RESERVED, Gated, priced, start
from tests.support.waiting import until


async def test_the_list_names_a_stray_and_says_why_a_running_run_waits(page, local):
    await local.observe("run/junk", {"status": "needs_review"})
    await expect(page.get_by_text("passed over")).to_contain_text("run/junk")
    await expect(page.locator("tbody tr")).to_have_count(0)

    await local.observe(BUDGET, {LIMIT: RESERVED + 100})
    runs = priced(local, model := Gated(opened=False))
    first = start(runs, "first")
    await until(lambda: model.asked)
    second = start(runs, "second")
    await expect(page.locator("tbody tr", has_text="second")).to_contain_text(f"Waiting for room in {BUDGET}")
    await expect(page.locator("tbody tr")).to_have_count(2)
    await page.get_by_role("link", name="second").click()
    await expect(page.locator(".notice")).to_contain_text("Waiting for room")

    model.gate.set()
    assert [(await run).status for run in (first, second)] == ["succeeded"] * 2
