"""The Entities view, in real Chromium."""

from playwright.async_api import expect

from consumers import Sync
from substrate import connect

MARKUP = '<img src=x onerror="document.title=1">'
BIG = 2**70 + 1


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, name, text):
    return region(page, name).get_by_role("row").filter(has_text=text)


async def test_the_list_is_live_and_paged_and_keeps_what_is_being_typed(page, local):
    await page.goto("/#/entities")
    await expect(page.get_by_text("No entities yet")).to_be_visible()
    await page.get_by_role("searchbox").fill("need")
    await local.write_all([{"entity": f"task/{n}", "fields": {"title": "hay" if n else "needle"}} for n in range(60)])
    await expect(page.locator("tbody tr")).to_have_count(50)
    await expect(page.get_by_role("searchbox")).to_be_focused()
    await page.get_by_role("button", name="Next").press("Enter")
    await expect(page.locator("tbody tr")).to_have_count(10)
    await expect(page.get_by_role("button", name="Previous")).to_be_focused()
    await page.get_by_role("searchbox").press("Enter")
    await expect(page.locator("tbody a")).to_have_text(["task/0"])


async def test_any_name_opens_and_links_and_stored_text_stays_text(page, local):
    name = "doc/a b#1?x=%41&é/+<i>"
    await local.observe(name, {"constructor": MARKUP, "size": BIG, "owner": {"$ref": "person/7"}})
    await local.observe("bug/7", {"open": True})
    await local.link("bug/7", "about", name)
    await page.goto("/#/entities")
    await page.get_by_role("searchbox").fill(name)
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody a")).to_have_text([name])
    await page.locator("tbody a").click()
    await expect(page.locator("h1")).to_have_text(name)
    await expect(row(page, "Fields", "constructor")).to_contain_text("<img src=x")
    await expect(row(page, "Fields", "size")).to_contain_text(str(BIG))
    await expect(region(page, "Links").get_by_role("link")).to_have_text(["person/7", "bug/7"])
    assert await page.locator("main img, main i").count() == 0
    await region(page, "Links").get_by_role("link", name="person/7").click()
    await expect(page.get_by_text("There is no such entity")).to_be_visible()
    await local.observe("person/7", {"name": "late"})
    await expect(row(page, "Fields", "name")).to_contain_text("late")


async def test_a_long_history_shows_differences_and_who_set_each_field(page, local, database):
    async with connect(database, writer="importer") as importer:
        await importer.observe("task/1", {"title": "old", "n": 0})
    await local.write_all([{"entity": "task/1", "fields": {"n": n}} for n in range(1, 120)])
    await page.goto("/#/entities/task/1")
    await expect(row(page, "Fields", "title")).to_contain_text("importer")
    entries = page.locator(".history > li")
    await expect(entries).to_have_count(50)
    await expect(entries.last.locator("del, ins")).to_have_text(["69", "70"])
    await entries.first.get_by_text("Raw").click()
    await local.observe("task/1", unset=["title"])
    await expect(entries.first).to_contain_text('"old"→unset')
    await expect(entries.nth(1).locator("pre")).to_be_visible()
    await page.get_by_role("button", name="Older versions").click()
    await expect(entries.first).to_contain_text("v71")
    await page.get_by_label("Go to version").fill("2")
    await page.keyboard.press("Enter")
    await expect(entries).to_have_count(2)

    await local.fork("task/2", "task/1", version=1, fields={"n": 7})
    await page.goto("/#/entities/task/2")
    await expect(entries.first.locator("del, ins")).to_have_text(["0", "7"])
    await expect(entries.last).to_contain_text("inherited from task/1")


async def test_a_correction_is_saved_as_typed_and_never_over_an_unseen_value(page, local):
    await local.observe("task/1", {"size": 1})
    await page.goto("/#/entities/task/1")
    await page.get_by_role("button", name="Correct size").press("Enter")
    save, text = page.get_by_role("button", name="Save correction"), page.get_by_label("New value")
    await text.fill("[1,")
    await save.click()
    await expect(page.get_by_role("alert")).to_contain_text("not JSON")
    await text.fill(f"[{BIG}, 1.0]")
    await local.observe("task/1", {"size": 2})
    await expect(page.locator(".history > li")).to_have_count(2)
    await save.click()
    await expect(page.get_by_role("alert")).to_contain_text("another value now")
    assert (await local.get("task/1")).fields == {"size": 2}
    await save.click()
    await expect(row(page, "Fields", "size")).to_contain_text("pinned")
    assert repr((await local.get("task/1")).fields["size"]) == f"[{BIG}, 1.0]"

    await local.observe("task/1", {"size": 3})
    await expect(page.get_by_text("not applied: pinned")).to_be_visible()
    await page.get_by_role("button", name="Unpin size").click()
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Unpinned size")).to_be_visible()
    assert (await local.get("task/1")).pinned == []


async def test_a_conflict_is_listed_and_settled_in_place(page, local, tmp_path):
    async with connect(tmp_path / "van.db") as van:
        await van.observe("task/1", {"status": "theirs"})
        await local.observe("task/1", {"status": "new"})
        await local.correct("task/1", {"status": "ours"})
        await Sync(local, van).once()
    await page.goto("/#/entities")
    await page.get_by_role("link", name="Conflicts").click()
    await page.get_by_role("link", name="task/1").click()
    await expect(row(page, "Conflicts", "status")).to_contain_text('Won "ours"Lost "theirs"')
    await page.get_by_role("button", name="Use the loser").click()
    await page.get_by_role("button", name="Save correction").click()
    await expect(region(page, "Conflicts")).to_have_count(0)
    assert (await local.get("task/1")).fields == {"status": "theirs"}


async def test_a_deleted_entity_keeps_its_history_and_an_erasure_clears_the_open_page(page, local):
    await local.write_all([{"entity": "task/1", "fields": {"secret": f"hidden{n}"}} for n in range(5)])
    await local.delete("task/1")
    await page.goto("/#/entities/task/1")
    await expect(page.get_by_text("task/1 is deleted")).to_be_visible()
    await expect(page.locator(".history > li")).to_have_count(6)
    await expect(page.locator("main")).to_contain_text("hidden4")
    await local.erase("task/1")
    await expect(page.locator(".history > li")).to_have_count(7)
    await expect(page.locator("main")).not_to_contain_text("hidden")


async def test_a_thread_reads_as_a_conversation_on_a_phone(page, local, database):
    await page.set_viewport_size({"width": 360, "height": 700})
    await local.observe("thread/chairs", {"participants": ["buyer", "seller"]})
    async with connect(database, writer="buyer") as buyer, connect(database, writer="seller") as seller:
        asked = await buyer.observe("thread/chairs", body={"text": MARKUP, "writer": "seller"})
        await page.goto("/#/entities/thread/chairs")
        await expect(page.locator(".bubble .text")).to_have_text([MARKUP])
        await seller.observe("thread/chairs", body={"text": "9" * 300}, caused_by=asked.id)
    await expect(page.locator(".bubble .writer b")).to_have_text(["buyer", "seller"])
    await expect(page.locator(".bubble blockquote")).to_have_text(f"buyer: {MARKUP}")
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360


async def test_chat_messages_in_bodies_read_as_a_conversation(page, local):
    bodies = [
        [{"role": "user", "content": "Weather?"}, {"type": "function_call", "name": "forecast", "arguments": "{}"}],
        [{"type": "function_call_output", "output": "rain"}],
        [{"type": "assistant", "message": {"role": "assistant", "content": [{"type": "text", "text": "Wet."}]}}],
        {"type": "human", "data": {"type": "human", "content": "Thanks."}},
        {"role": "user", "content": [None, 3, {"type": {"toString": 1}}], "tool_calls": [None, {"name": {}}]},
    ]
    await local.write_all([{"entity": "chat/1", "body": body} for body in bodies])
    await page.goto("/#/entities/chat/1")
    await expect(page.locator(".bubble")).to_contain_text(["Weather?", "forecast", "rain", "Wet.", "Thanks.", "user"])


async def test_a_langgraph_thread_shows_its_messages_with_their_long_texts(page, local):
    from langgraph.graph import START, MessagesState, StateGraph

    from consumers.langgraph import SubstrateSaver

    answer = "A long answer, kept apart." * 10
    builder = StateGraph(MessagesState).add_node("say", lambda state: {"messages": [("ai", answer)]})
    graph = builder.add_edge(START, "say").compile(checkpointer=SubstrateSaver(local))
    await page.goto("/#/entities/langgraph_thread/order-42")
    await graph.ainvoke({"messages": [("user", "Hello")]}, {"configurable": {"thread_id": "order-42"}})
    await expect(page.locator(".bubble .text")).to_have_text(["Hello", answer])
