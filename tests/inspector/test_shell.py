from playwright.async_api import expect


async def test_the_link_signs_in_and_leaves_nothing_in_the_address(page, server):
    await expect(page.get_by_role("link", name="Runs")).to_be_visible()
    assert page.url == f"{server.url}/#/runs"
