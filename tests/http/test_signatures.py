import asyncio
import base64
import hashlib
import json
import secrets
import sqlite3
import time
from contextlib import closing

import httpx
import httpx2
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from substrate import Invalid, TooLarge, Unauthorized, connect, connect_sync, keys
from substrate.model import proofs
from substrate.model.header import Payload, read_header
from substrate.storage.tables import nonces
from tests.support.processes import TOKEN

WRITE = b'{"entity": "bug/1", "fields": {"status": "open"}}'
EVERYTHING = {"read": ["*"], "write": ["*"], "admin": ["*"]}


@pytest.fixture
async def key(local, tmp_path):
    path = tmp_path / "fixer.key"
    await local.create_principal("fixer", public_key=keys.generate("fixer", path), **EVERYTHING)
    return path


@pytest.fixture
async def fixer(server, key):
    async with connect(server.url, key=key) as store:
        yield store


@pytest.fixture
async def http():
    async with httpx.AsyncClient(verify=False, trust_env=False) as client:
        yield client


def by_the_rfc(key, method, url, body=b"", *, leave_out=None, private=None, **parameters):
    """The headers, built from the RFC's text and not by the library that the server uses."""
    covered = {"@method": method, "@target-uri": url}
    if body:
        covered["content-digest"] = f"sha-512=:{base64.b64encode(hashlib.sha512(body).digest()).decode()}:"
    headers = {name: value for name, value in covered.items() if name[0] != "@"}
    covered.pop(leave_out, None)
    parameters = {"created": int(time.time()), "keyid": "fixer", "nonce": secrets.token_hex(8), **parameters}
    stated = f"({' '.join(map(json.dumps, covered))})"
    stated += "".join(f";{name}={json.dumps(value)}" for name, value in parameters.items() if value is not None)
    base = "\n".join(f'"{name}": {value}' for name, value in {**covered, "@signature-params": stated}.items())
    signature = (private or keys.read_signing_key(key).private).sign(base.encode())
    return {**headers, "signature-input": f"a={stated}", "signature": f"a=:{base64.b64encode(signature).decode()}:"}


def stored(database):
    with closing(sqlite3.connect(database)) as sql:
        rows = sql.execute("SELECT header, salt, change, body, proof FROM log WHERE type = 'bug' ORDER BY position")
        return [(read_header(header), Payload(*payload)) for header, *payload in rows]


async def test_every_kind_of_signed_write_verifies_even_after_revocation(fixer, local, database):
    first = await fixer.observe("bug/1", fields={"n": 1e16, "é": [None]}, body="text", kind="filed")
    await fixer.write_all(
        [
            {"entity": "BUG/1", "unset": ["n"], "observed_at": "2020-01-01T00:00:00.1234+02:00", "caused_by": first.id},
            {"entity": "bug/1", "op": "correct", "fields": {"status": "open"}},
            {"entity": "bug/1", "op": "unpin", "unset": ["status"]},
        ]
    )
    await fixer.fork("bug/2", "bug/1")
    await fixer.link("bug/2", "part_of", "bug/1")
    await fixer.unlink("bug/2", "part_of", "bug/1")
    await fixer.delete("bug/2")
    await local.revoke_principal("fixer")
    assert [(h.writer, h.tier, proofs.fault(h, p)) for h, p in stored(database)] == [("fixer", "signed", None)] * 8
    assert (await local.verify()).ok
    with pytest.raises(Unauthorized):
        await fixer.get("bug/1")


async def test_a_signed_erasure_takes_the_proofs_and_still_verifies(fixer, local, database):
    await fixer.observe("bug/1", fields={"who": "a-private-name"})
    await fixer.fork("bug/2", "bug/1")
    await fixer.erase("bug/1", cascade=True)
    assert b"a-private-name" not in b"".join(payload.proof or b"" for _, payload in stored(database))
    assert (await local.verify()).ok


async def test_a_signed_request_that_not_every_peer_could_check_has_the_tier_token(fixer, local, server, key, http):
    await fixer.observe("bug/1", {"n": 1}, merge={})
    await fixer.write_all([{"entity": "bug/1", "fields": {"a": 1}}, {"entity": "bug/1", "increment": {"n": 1}}])
    await fixer.observe("bug/1", {"a": 2}, expect={"where": {"n": 2}})
    url = f"{server.url}/v1/observations"
    body = b'{"entity": "bug/1", "append": {}}'
    assert (await http.post(url, content=body, headers=by_the_rfc(key, "POST", url, body))).status_code == 201
    with pytest.raises(Invalid, match="rather than fields or where"):
        await fixer.erase("bug/1", expect={"where": {"n": 2}})
    await fixer.erase("bug/1", scrub=False)
    writers = [(each.writer.id, each.writer.tier) for each in (await local.history("bug/1")).items]
    assert writers == [("fixer", "signed"), *[("fixer", "token")] * 5]
    assert (await local.verify()).ok


async def test_a_proof_fits_its_own_observation_and_no_other(fixer, database):
    await fixer.observe("bug/1", fields={"paid": 1}, body="yes")
    ((header, payload),) = stored(database)
    proof = proofs.Proof.decode(payload.proof)
    assert proofs.fault(header, payload) is None
    for name, value in {"entity": "bug/2", "op": "correct", "kind": "k", "observed_at": 1, "caused_by": "x"}.items():
        assert "not among the writes" in proofs.fault(header.model_copy(update={name: value}), payload)
    assert "another writer" in proofs.fault(header.model_copy(update={"writer": "other"}), payload)
    for change in (b'{"fields":{"paid":true}}', b'{"fields":{"paid":1},"copied":{"more":1}}', b"{}"):
        assert "not among the writes" in proofs.fault(header, payload._replace(change=change))
    assert "not among the writes" in proofs.fault(header, payload._replace(body=b'"no"'))
    for words, altered in {
        "missing": None,
        "cannot be read": b"[1]\n",
        "not the one that was signed": proof._replace(body=proof.body + b" ").encode(),
        "does not hold": proof._replace(base=proof.base.replace("fixer", "other")).encode(),
    }.items():
        assert words in proofs.fault(header, payload._replace(proof=altered))


async def test_odd_names_queries_and_streams_are_signed(fixer):
    entity = "bug/a b/100%2F é?#[x]"
    receipt = await fixer.observe(entity, fields={"a b": "c&d/+"})
    await fixer.save_cursor("../a/b c", 1)
    assert await fixer.cursor("../a/b c") == 1
    assert (await fixer.get(entity)).version == 1
    assert len((await fixer.list("bug", where={"a b": "c&d/+"})).items) == 1
    events = fixer.follow(after=0, entity=entity)
    assert (await anext(events)).id == receipt.id
    await events.aclose()


async def test_an_array_whose_proof_cannot_be_kept_is_refused_whole(fixer, database):
    with pytest.raises(Invalid, match=r"one entity.*bug/1 and bug/2"):
        await fixer.write_all([{"entity": "bug/1"}, {"entity": "bug/2"}])
    with pytest.raises(TooLarge, match="shorter arrays"):
        await fixer.write_all([{"entity": "bug/1", "body": "x" * 1000}] * 200)
    erase = {"entity": "bug/1", "op": "erase"}
    for writes in (
        [{"entity": "bug/1", "body": "private"}, erase],
        [{**erase, "expect": {"fields": {"a": "private"}}}],
    ):
        with pytest.raises(Invalid, match="would hold what it erases"):
            await fixer.write_all(writes)
    assert stored(database) == []


async def test_a_request_that_breaks_a_rule_is_refused_with_the_reason(server, key, http, database):
    url, now = f"{server.url}/v1/observations", int(time.time())
    good = by_the_rfc(key, "POST", url, WRITE)
    for words, headers in [
        ("seconds ago", by_the_rfc(key, "POST", url, WRITE, created=now - 301)),
        ("seconds ahead", by_the_rfc(key, "POST", url, WRITE, created=now + 200)),
        ("expired", by_the_rfc(key, "POST", url, WRITE, expires=now - 1)),
        ("whole seconds", by_the_rfc(key, "POST", url, WRITE, created=None)),
        ("no keyid", by_the_rfc(key, "POST", url, WRITE, keyid=None)),
        *[
            (f'not cover "{name}"', by_the_rfc(key, "POST", url, WRITE, leave_out=name))
            for name in ("@method", "@target-uri", "content-digest")
        ],
        ("body is not the one", by_the_rfc(key, "POST", url, b"{}")),
        ("not accepted", by_the_rfc(key, "PUT", url, WRITE)),
        ("not accepted", by_the_rfc(key, "POST", url + "?", WRITE)),
        ("not accepted", by_the_rfc(key, "POST", url, WRITE, keyid="nobody")),
        ("not accepted", by_the_rfc(key, "POST", url, WRITE, alg="hmac-sha256")),
        ("not accepted", by_the_rfc(key, "POST", url, WRITE, private=Ed25519PrivateKey.generate())),
        ("not accepted", {**good, "signature": "a=1"}),
        *[("one signature", {**good, "signature-input": text}) for text in ("", "(", "a=1", 'a="x"', "a=(), b=()")],
        ("one signature", {"signature": good["signature"]}),
    ]:
        reply = await http.post(url, content=WRITE, headers=headers)
        assert (reply.status_code, words in reply.json()["detail"]) == (401, True), (words, reply.text)
    assert stored(database) == []
    assert (await http.post(url, content=WRITE, headers=good)).status_code == 201
    assert proofs.fault(*stored(database)[0]) is None


async def test_a_request_is_accepted_once_across_processes_and_restarts(processes, database, key, http):
    public = "https://state.example.com"
    servers = await asyncio.gather(*(processes.serve(database, "--public-url", f"{public}/") for _ in range(2)))

    async def send(server, headers):
        return (await http.post(f"{server.url}/v1/observations", content=WRITE, headers=headers)).status_code

    for nonce in ("one", None):
        headers = by_the_rfc(key, "POST", f"{public}/v1/observations", WRITE, nonce=nonce)
        assert sorted(await asyncio.gather(*(send(server, headers) for server in servers * 4))) == [201] + [401] * 7
    assert await send(servers[0], by_the_rfc(key, "POST", f"{servers[0].url}/v1/observations", WRITE)) == 401
    servers[0].kill()
    assert await send(await servers[0].start(), headers) == 401
    assert len(stored(database)) == 2


async def test_nonces_are_kept_only_while_they_could_be_replayed(server):
    def spend(sql):
        uses = [(b"a", 100, 0), (b"a", 100, 100), (b"a", 100, 101), (b"b", 500, 101)]
        return [nonces.spend(sql, *use) for use in uses], sql.all("SELECT nonce FROM nonces")

    assert await server.store.engine.write(spend) == ([True, False, False, True], [(b"b",)])


async def test_a_write_whose_reply_was_lost_is_signed_again_and_saved_once(fixer, database, monkeypatch):
    real, sent = httpx2.AsyncClient.send, []

    async def lose_first_reply(self, request, **options):
        reply = await real(self, request, **options)
        sent.append((request.headers["signature"], reply.status_code))
        if len(sent) == 1:
            raise httpx2.ReadError("lost")
        return reply

    monkeypatch.setattr(httpx2.AsyncClient, "send", lose_first_reply)
    assert (await fixer.observe("bug/1")).version == 1
    assert [status for _, status in sent] == [201, 200]
    assert len({signature for signature, _ in sent}) == 2
    assert len(stored(database)) == 1


async def test_an_argument_wins_over_the_environment_where_a_key_wins_over_a_token(server, key, monkeypatch, database):
    def writer(**credential):
        with connect_sync(server.url, **credential) as store:
            store.observe("bug/1")
            return store.history("bug/1").items[-1].writer.id

    monkeypatch.setenv("SUBSTRATE_TOKEN", TOKEN)
    assert await asyncio.to_thread(writer, key=key) == "fixer"
    monkeypatch.setenv("SUBSTRATE_KEY", key.read_text())
    assert await asyncio.to_thread(writer) == "fixer"
    assert await asyncio.to_thread(writer, token=TOKEN) == "operator"
    with pytest.raises(Invalid, match="one of them"):
        connect(server.url, key=key, token=TOKEN)
    with pytest.raises(Invalid, match="is a database"):
        connect(database, key=key)
