import sys
import threading
import time

import pytest

from consumers import Consumer
from consumers.kit.retries import Halt
from consumers.mirror import github, github_api
from consumers.mirror.copying import catch_up, copier
from substrate import Invalid
from tests.support.github import REPOSITORY, TOKEN, GitHub
from tests.support.waiting import until

STRANGER = {"login": "stranger", "type": "User"}
HASTY_COMMAND = (
    "from consumers.mirror import github; github.SETTLE_SECONDS = 0; from substrate.cli.main import main; main()"
)


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(github, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(github_api, "WRITE_GAP_SECONDS", 0)
    monkeypatch.setattr(github_api, "LIMITED_SECONDS", 0.4)
    with GitHub() as running:
        yield running
        running.shutdown()


@pytest.fixture
def mirror(local, hub):
    """Starts a mirror that remembers nothing but its cursor, and lets it catch up."""

    async def run(token=TOKEN, repository=REPOSITORY):
        api = github_api.Api(hub.url, token)
        try:
            copy = copier(local, github.Issues(api, repository), ["bug"])
            consumer = Consumer(local, "copy", copy, types=["bug"], backoff_seconds=0.01)
            await catch_up(local, consumer, "copy")
        finally:
            await api.close()
        return [record.fields["entity"] async for record in consumer.parked()]

    return run


async def test_an_issue_follows_its_entity_to_deletion_and_erasure(local, hub, mirror):
    await local.observe("bug/1", {"title": "Crash", "text": "private"})
    await mirror()
    issue = hub.issues[1]
    assert issue["title"] == "Crash" and "private" in issue["body"]
    await local.delete("bug/1")
    await mirror()
    assert issue["state"] == "closed" and "private" in issue["body"]
    await local.restore("bug/1")
    await local.observe("bug/1", {"title": "Freeze"})
    await mirror()
    assert (issue["state"], issue["title"]) == ("open", "Freeze")
    await local.erase("bug/1")
    await mirror()
    assert (issue["state"], issue["title"]) == ("closed", "Erased") and "private" not in issue["body"]
    assert len(hub.issues) == 1


@pytest.mark.parametrize("user", [{"login": "mirror", "type": "User"}, {"login": "actions[bot]", "type": "Bot"}])
async def test_a_replay_finds_its_closed_issue_on_a_later_page_and_writes_nothing(local, hub, mirror, user):
    hub.user = user
    for number in range(230):
        hub.add(f"Other {number}", None, STRANGER)
    await local.observe("bug/1", {"title": "Crash"})
    await mirror()
    hub.issues[231]["state"] = "closed"
    await local.save_cursor("copy", 0)
    await mirror()
    assert len(hub.issues) == 231 and len(hub.writes()) == 1


async def test_a_strangers_issue_with_a_pasted_mark_is_left_alone(local, hub, mirror):
    pasted = hub.add("Mine", github._mark("bug/1"), STRANGER)
    await local.observe("bug/1", {"title": "Crash"})
    await mirror()
    assert (pasted["title"], hub.issues[2]["title"]) == ("Mine", "Crash")


@pytest.mark.parametrize("refusal", ["primary", "secondary", "unnamed", 502])
async def test_a_limit_is_waited_out_in_silence(local, hub, mirror, refusal):
    hub.refusals = [None, None, refusal]
    await local.observe("bug/1", {"title": "Crash"})
    assert await mirror() == []
    assert hub.too_early == [] and len(hub.issues) == 1 and len(hub.writes()) == 2


async def test_writes_are_spaced_out_and_many_changes_make_one(local, hub, mirror, monkeypatch):
    monkeypatch.setattr(github_api, "WRITE_GAP_SECONDS", 0.3)
    await local.write_all([{"entity": f"bug/{n % 2}", "fields": {"n": n}} for n in range(20)])
    await mirror()
    first, second = hub.writes()
    assert second[2] - first[2] >= 0.3


async def test_a_creation_that_lands_after_a_timeout_is_not_repeated(local, hub, mirror, monkeypatch):
    monkeypatch.setattr(github_api, "_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(github, "SETTLE_SECONDS", 2.5)
    hub.before_creating = lambda: time.sleep(1.3 if len(hub.writes()) == 1 else 0)
    await local.observe("bug/1", {"title": "Crash"})
    await mirror()
    assert len(hub.issues) == len(hub.writes()) == 1


async def test_sigkill_between_creating_and_hearing_of_it_makes_no_duplicate(processes, local, database, hub):
    killed = threading.Event()
    hub.after_creating = lambda: killed.wait(60)
    await local.observe("bug/1", {"title": "Crash"})
    command = [sys.executable, "-c", HASTY_COMMAND, "mirror", "--store", database, "--type", "bug"]
    command += ["--github", REPOSITORY, "--once"]
    env = {"GITHUB_API_URL": hub.url, "GITHUB_TOKEN": TOKEN}
    first = processes.spawn(*command, env=env)
    await until(lambda: hub.issues)
    first.kill()
    killed.set()
    await local.observe("bug/1", {"title": "Crash at start"})
    second = await processes.spawn(*command, env=env).wait()
    assert second.code == 0, second.stderr
    assert [issue["title"] for issue in hub.issues.values()] == ["Crash at start"]


async def test_an_issue_deleted_on_github_is_made_again(local, hub, mirror):
    await local.observe("bug/1", {"title": "Crash"})
    await mirror()
    await local.observe("bug/1", {"title": "Freeze"})
    api = github_api.Api(hub.url, TOKEN)
    issues = github.Issues(api, REPOSITORY)
    await issues.remove("bug/other", erased=False)  # lists the issues
    del hub.issues[1]
    await catch_up(local, Consumer(local, "copy", copier(local, issues, ["bug"]), backoff_seconds=0.01), "copy")
    await api.close()
    assert [issue["title"] for issue in hub.issues.values()] == ["Freeze"]


async def test_long_text_fits_and_a_title_mentions_nobody(local, hub, mirror):
    await local.observe("bug/1", {"title": "Ask @ana\n" * 100, "log": "@ana\n" * 30_000})
    assert await mirror() == []
    assert "@ana" not in hub.issues[1]["title"] and hub.issues[1]["body"].endswith("The store holds the rest.")


async def test_a_refused_issue_is_parked_and_the_next_goes_through(local, hub, mirror):
    hub.refusals = [None, None, *[422] * 5]
    await local.write_all([{"entity": "bug/1"}, {"entity": "bug/2"}])
    assert await mirror() == ["bug/1"]
    assert [issue["title"] for issue in hub.issues.values()] == ["bug/2"]


@pytest.mark.parametrize("mistake", [{"token": "wrong"}, {"repository": "acme/other"}])
async def test_a_wrong_token_or_repository_stops_the_mirror_and_loses_nothing(local, hub, mirror, mistake):
    await local.observe("bug/1", {"title": "Crash"})
    with pytest.raises(Halt, match="GITHUB_TOKEN"):
        await mirror(**mistake)
    assert await mirror() == [] and len(hub.issues) == 1


async def test_the_token_is_not_sent_to_another_address(local, hub, mirror):
    with GitHub() as other:
        hub.link_base = other.url
        for _ in range(101):
            hub.add("Other", "", STRANGER)
        await local.observe("bug/1")
        with pytest.raises(Halt, match="another address"):
            await mirror()
        other.shutdown()
    assert other.requests == []


async def test_bad_settings_are_refused_before_any_request(hub, mirror):
    for mistake, remedy in [({"token": ""}, "Set GITHUB_TOKEN"), ({"repository": "acme/.."}, "owner/name")]:
        with pytest.raises(Invalid, match=remedy):
            await mirror(**mistake)
    with pytest.raises(Invalid, match="https://"):
        github_api.Api("http://github.invalid", TOKEN)
    assert hub.requests == []
