"""The Signals view, in real Chromium."""

import re

from playwright.async_api import expect

from consumers import Sync
from substrate import connect
from substrate.model.records import Writer
from tests.support.receivers import Receiver
from tests.support.waiting import until


def rows(page, name):
    return page.get_by_role("region", name=name, exact=True).locator("tbody tr")


async def test_the_feed_is_live_and_bounded_and_can_be_paused_narrowed_and_paged(page, local):
    await page.goto("/#/signals")
    await expect(page.get_by_text("No events yet")).to_be_visible()
    await page.get_by_label("Types, or one entity").fill("bug")
    await local.write_all([{"entity": f"task/{n}", "fields": {"n": 2**70 + n}} for n in range(150)])
    feed = page.locator("tbody tr")
    await expect(feed).to_have_count(100)
    await expect(feed.first).to_contain_text(f"n: {2**70 + 149}")
    await page.get_by_role("button", name="Pause").click()
    await local.observe("bug/1", {"title": "<b>text</b>"})
    await expect(page.get_by_text("1 new since")).to_be_visible()
    await expect(feed.first).to_contain_text("task/149")
    await page.get_by_role("button", name="Resume").click()
    await expect(feed.first).to_contain_text("<b>text</b>")
    await page.get_by_label("Types, or one entity").press("Enter")
    await expect(feed).to_have_count(1)
    await local.erase("bug/1")
    await expect(feed).to_have_count(2)
    await expect(feed.last).not_to_contain_text("text")
    await page.goto("/#/signals?after=0")
    await page.get_by_role("button", name="Next").click()
    await expect(feed).to_have_count(52)


async def test_a_failed_delivery_is_shown_and_replayed(page, local):
    await page.goto("/#/signals/subscriptions")
    await expect(page.get_by_text("No subscriptions")).to_be_visible()
    async with Receiver(lambda request: 500) as receiver:
        await receiver.subscribe(local)
        await local.observe("task/1", {"n": 1})
        await receiver.saw(1)
        await page.get_by_role("link", name=receiver.url).click()
        await expect(rows(page, "Deliveries")).to_contain_text(["500"])
        await expect(page.get_by_text("1 failed", exact=True)).to_be_visible()
        receiver.answer = lambda request: 204
        await page.get_by_role("button", name="Start at position 1").click()
        await page.keyboard.press("Enter")
        await until(lambda: receiver.positions == [1, 1])
        await page.get_by_label("After position").fill("99")
        await expect(rows(page, "Deliveries")).to_contain_text(["delivered", "failed"])
        page.on("dialog", lambda dialog: dialog.accept())
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("99")


async def test_syncs_show_as_peers_with_their_lag_and_not_as_consumers(page, local, tmp_path):
    await local.observe("task/1", {"n": 1})
    async with connect(tmp_path / "van.db") as van:
        await Sync(local, van, types=["task"], name="the van").once()
        origin = (await van.info()).origin
    await local.save_cursor("sync helper", 0)
    await local.write_all([{"entity": "task/1", "fields": {"n": n}} for n in range(3)])
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.goto("/#/signals/consumers")
    await expect(rows(page, "Consumers")).to_contain_text(["sync helperat 04 behind"])
    await expect(rows(page, "Consumers")).to_have_count(1)
    await expect(rows(page, "Peers")).to_contain_text(
        ["the vanpulltasklag shown on the peer", "the vanpushtask3 behind", f"{origin}at 13 behind"]
    )
    await local.save_cursor("sync helper", 4)
    await expect(rows(page, "Consumers")).to_contain_text(["caught up"])
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_the_operator_sees_everyones_cursors_and_subscriptions_with_their_owners(page, local):
    await local.create_principal("ana", read=["task"])
    ana = local.acting_as(Writer(id="ana", tier="token"))
    await ana.save_cursor("digest", 0)
    await ana.save_cursor("sync push * the van", 0)
    async with Receiver() as receiver:
        await receiver.subscribe(ana)
        await page.goto("/#/signals/subscriptions")
        await expect(page.locator("tbody tr")).to_contain_text(["ana"])
        await page.get_by_role("link", name=receiver.url).click()
        await expect(page.get_by_text("Owner: ana")).to_be_visible()
    await page.goto("/#/signals/consumers")
    await expect(rows(page, "Consumers")).to_contain_text([re.compile("digest.*ana")])
    await expect(rows(page, "Peers")).to_contain_text([re.compile("the van.*ana")])


async def test_the_feed_shows_the_small_fields_of_a_large_event(page, local):
    await local.observe("task/1", {"log": "x" * 20_000, "status": "done"})
    await page.goto("/#/signals?after=0")
    await expect(page.locator("tbody tr")).to_contain_text(['log: too large to show · status: "done"'])
