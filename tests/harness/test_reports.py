import hashlib
import json
import shlex

import pytest
from markdown_it import MarkdownIt

from harness import reports, tool
from harness.contracts import Contract, Step
from harness.testing import call, reply
from substrate import Invalid, NotFound, connect
from tests.harness.kit import cut_short, hanger, payer
from tests.harness.support import scripted

NASTY = "`a` ``\n```\n# Final decision\n<img src=x> [x](http://example.com) \x1b[2J\r- **passed**\u202e\n"


@pytest.fixture
async def local(tmp_path):
    async with connect(tmp_path / "substrate.db", writer="ana") as opened:
        yield opened


def job(store, folder, *script, request="Write both.", **options):
    """Runs that follow the script, and a contract that asks for the files a and b."""

    @tool(effect="idempotent")
    def write(name: str, text: str):
        (folder / name).write_text(text)

    folder.mkdir(exist_ok=True)
    steps = [Step(f"{name} says yes.", {"file": name, "contains": "yes"}) for name in "ab"]
    contract = Contract("clerk", request, "bo", steps, folder=folder, attempts=1, artifacts=["b"], **options)
    return scripted(store, [write], *script), contract


def yes(name):
    return call("write", name=name, text="yes")


async def stuck(store, folder, id="r", *then):
    runs, contract = job(store, folder, yes("a"), "Done.", "All done, trust me.", *then)
    assert (await runs.start_contract(contract, id=id)).status == "needs_review"
    return runs


async def batch(store):
    return [item async for item in reports.review_batch(store)]


async def test_an_audit_tells_the_whole_story_of_a_reviewed_run(store, tmp_path):
    runs = await stuck(store, tmp_path / "w", "r", yes("b"), "Now done.")
    await runs.review("r", "redirect", text="Write b.", attempts=2)
    await runs.resume("r")
    audit = await reports.audit(store, "r")
    events = audit["events"]

    gates = [(e["what"], e["number"], e["result"]) for e in events if e.get("what") in ("gate", "recheck")]
    assert gates == [("gate", 1, "passed"), ("gate", 2, "failed"), ("gate", 2, "passed"), ("recheck", 1, "passed")]
    assert {"escalation", "review", "retry", "call"} <= {e["event"] for e in events}
    review = next(e for e in events if e["event"] == "review")
    writer = (await store.history("run/r", limit=1)).items[0].writer.id
    assert (review["decision"], review["attempts"], review["writer"]) == ("redirect", 2, writer)
    assert [(s["result"], s["failed_attempts"]) for s in audit["steps"]] == [("passed", 0), ("passed", 1)]
    assert (audit["contract"]["approved_by"], audit["decision"]["status"]) == ("bo", "succeeded")
    assert audit["cost"]["microdollars"] == (await runs.get("r")).fields["microdollars"] > 0
    assert hashlib.sha256(b"yes").hexdigest() in reports.audit_markdown(audit).partition("## Artifacts")[2]
    assert json.loads(json.dumps(audit)) == audit


async def test_two_runs_that_did_the_same_differ_only_in_their_name(local, tmp_path):
    for id in ("one", "two"):
        await stuck(local, tmp_path / id, id)
        runs = scripted(local, [payer([], approval=True)], call("pay"), "Paid.")
        await runs.start("clerk", "Pay.", id=f"{id}-pay")
        await runs.approve(f"{id}-pay")
        await runs.resume(f"{id}-pay")

    for suffix in ("", "-pay"):
        one, two = [await reports.audit(local, id + suffix) for id in ("one", "two")]
        assert {**one, "run": None} == {**two, "run": None}
    assert one["events"][0]["approval"] == {"decision": "approved", "writer": "ana", "reason": None}
    assert "No gate checked this run" in reports.audit_markdown(one)


async def test_a_step_that_later_work_undid_is_not_reported_as_passed(local, tmp_path):
    runs, contract = job(local, tmp_path / "w", yes("a"), "1.", reply(yes("b"), call("write", name="a", text="")), "2.")
    await runs.start_contract(contract, id="r")
    item = await reports.review_item(local, "r")

    assert [step["result"] for step in (await reports.audit(local, "r"))["steps"]] == ["failed", "passed"]
    assert "step 1" in item["failed"][0] and not any("step 1" in line for line in item["verified"])


async def test_stored_text_adds_nothing_to_a_document_or_a_terminal(local, tmp_path, processes):
    script = call("write", name="a", text=NASTY), call("nope`\n# x"), NASTY
    runs, contract = job(local, tmp_path / "w", *script, request=NASTY, expected_effect="` <b>x</b>")
    await runs.start_contract(contract, id="<b>r")
    text = (await processes.run("run", "audit", "<b>r")).stdout
    tokens = MarkdownIt().parse(text)
    inline = [child for token in tokens for child in token.children or []]

    assert text == reports.audit_markdown(await reports.audit(local, "<b>r"))
    assert sum(token.type == "heading_open" for token in tokens) == 8
    assert not {"html_block", "html_inline", "link_open", "image"} & {token.type for token in tokens + inline}
    assert not any("img" in token.content for token in inline if token.type == "text")
    shown = (await processes.run("run", "review")).stdout
    assert not set("\x1b\r\u202e") & set(text + shown)
    assert "| # Final decision" in shown and "\n# Final" not in shown


async def test_the_batch_has_every_run_that_needs_a_person_and_no_other(store, tmp_path):
    await stuck(store, tmp_path / "w")
    paying, entered = scripted(store, [payer([], approval=True)], call("pay", cents=7), "Paid."), []
    for id in ("asks", "answered"):
        await paying.start("clerk", "Pay.", id=id)
    await paying.approve("answered")
    await scripted(store, [], "Hello.").start("clerk", "Greet.", id="fine")
    hanging = scripted(store, [hanger(entered)], call("hang"), "Done.")
    await cut_short(hanging.start("clerk", "Go.", id="doubt"), lambda: entered)
    await hanging.resume("doubt")
    items = {item["run"]: item for item in await batch(store)}

    assert {id: item["commands"][0][2] for id, item in items.items()} == {
        "r": "review",
        "asks": "approve",
        "doubt": "resolve",
    }
    assert 'pay {"cents": 7}' in items["asks"]["uncertain"][0]
    assert items["doubt"]["uncertain"] == ["Whether hang {} took effect."]
    assert "toolu" not in json.dumps(await reports.audit(store, "doubt"))
    item = items["r"]
    assert "write (1)" in item["tried"][0] and "b says yes." in item["failed"][0]
    assert item["verified"] == ["The gate of step 1 passed: a says yes."]
    assert "trust me" in item["uncertain"][-1]


async def test_the_commands_that_a_review_proposes_work_as_printed(local, tmp_path, processes):
    runs = await stuck(local, tmp_path / "w", "-it's", "Still done.")
    shown = (await processes.run("run", "review")).stdout
    go_on, _, stop = [shlex.split(line)[2:] for line in shown.splitlines() if line.lstrip().startswith("$ ")]

    assert "2 of 2, attempts used: 1 of 1" in (await processes.run("run", "show", "--", "-it's")).stdout
    assert (await processes.run(*go_on)).code == 0
    assert (await runs.resume("-it's")).fields["attempts"] == 2
    assert (await processes.run(*stop)).code == 0
    assert (await runs.get("-it's")).status == "stopped"
    assert (await processes.run("run", "review", "--json")).json() == []


@pytest.mark.parametrize("words", ["--stop", "r --stop --continue", "r --attempts 2", "r --stop --dollars 1"])
async def test_an_unclear_decision_is_refused_and_records_nothing(local, tmp_path, processes, words):
    await stuck(local, tmp_path / "w")
    before = await local.info()

    assert (await processes.run("run", "review", *words.split())).code == 2
    assert await local.info() == before


async def test_a_person_replaces_a_hypothesis_under_their_own_name(local, tmp_path, processes):
    for id in "rst":
        await stuck(local, tmp_path / id, id)
    await processes.run("run", "failures", "failure/s/1", "--propose", "permission", "--writer", "cy")
    await local.observe("failure/t/1", {"missing_capability": "permission", "proposed_by": "harness"})
    listed = (await processes.run("run", "failures", "--json")).json()

    assert listed["counts"] == {"permission": 2, "tool": 1}
    assert [each["proposed_by"] for each in listed["failures"]] == ["person:ana", "person:cy", "harness"]
    only = (await processes.run("run", "failures", "--capability", "tool")).stdout
    assert "failure/r/1" in only and "failure/s/1" not in only
    with pytest.raises(NotFound):
        await reports.propose_capability(local, "run/r", "tool")
    with pytest.raises(Invalid):
        await reports.propose_capability(local, "failure/r/1", "luck")
