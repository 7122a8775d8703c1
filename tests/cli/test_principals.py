import base64
import json

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from substrate import Invalid, keys

KEY = ed25519.Ed25519PrivateKey.generate()
RAW = KEY.public_key().public_bytes_raw()


def private(key=KEY, form=forms.PrivateFormat.PKCS8, lock=None):
    return key.private_bytes(forms.Encoding.PEM, form, lock or forms.NoEncryption()).decode()


async def test_a_principal_is_added_listed_and_revoked(command, ask, either_store):
    added = await ask("principals", "add", "acme", "--read", "bug", "--read", "ticket/acme/*", "--write", "bug")
    assert (added["read"], added["write"]) == (["bug", "ticket/acme/*"], ["bug"])
    listed = (await command("principals")).stdout
    assert "active" in listed and "bug ticket/acme/*" in listed
    assert added["token"] not in listed + json.dumps(await ask("principals", "list"))
    await command("principals", "revoke", "acme")
    assert "revoked" in (await command("principals")).stdout


async def test_a_new_key_is_private_and_signs(command, ask, server, tmp_path):
    await command("principals", "add", "fixer", "--read", "bug", "--write", "bug", "--new-key", "fixer.key")
    public = (await command("principals", "keygen", "other", "other.key")).stdout
    await command("principals", "add", "other", "--write", "bug", "--public-key", public)
    for name in ("fixer", "other"):
        assert (tmp_path / f"{name}.key").stat().st_mode & 0o777 == 0o600
        await command("observe", "bug/1", "--store", server.url, "--key", f"{name}.key")
    writers = [(one["writer"]["id"], one["writer"]["tier"]) for one in await ask("history", "bug/1")]
    assert writers == [("fixer", "signed"), ("other", "signed")]


async def test_a_refusal_leaves_no_new_key_and_replaces_no_old_one(command, tmp_path):
    await command("principals", "add", "fixer", "--read", "not a type", "--new-key", "fixer.key", status=1)
    assert not (tmp_path / "fixer.key").exists()
    (tmp_path / "fixer.key").write_text("precious")
    await command("principals", "add", "fixer", "--new-key", "fixer.key", status=1)
    assert (tmp_path / "fixer.key").read_text() == "precious"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", [forms.PrivateFormat.PKCS8, forms.PrivateFormat.OpenSSH])
def test_a_private_key_reads_however_it_was_saved(tmp_path, form, encoding):
    (tmp_path / "key").write_text(f"\nprincipal: fixer \n{private(form=form)}", encoding=encoding, newline="\r\n")
    key = keys.read_signing_key(tmp_path / "key")
    assert (key.principal, key.private.public_key().public_bytes_raw()) == ("fixer", RAW)


def test_a_private_key_reads_from_a_variable_that_lost_its_line_breaks():
    for line_break in ("\\n", " "):
        assert keys.read_signing_key(f"Principal: fixer\n{private()}".replace("\n", line_break)).principal == "fixer"


def test_a_public_key_reads_in_each_form():
    pem = KEY.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    ssh = KEY.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH) + b" me@home\n"
    for text in (RAW.hex().upper().encode(), base64.b64encode(RAW), base64.urlsafe_b64encode(RAW)[:-1], pem, ssh):
        assert keys.read_public_key(text.decode()) == RAW.hex()


def test_a_wrong_key_is_explained_and_never_quoted():
    for read, text, words in [
        (keys.read_public_key, private(), "must stay with its owner"),
        (keys.read_public_key, "ab" * 31, "not an Ed25519 public key"),
        (keys.read_signing_key, private(), "whose it is"),
        (keys.read_signing_key, private(ec.generate_private_key(ec.SECP256R1())), "not an Ed25519 private key"),
        (keys.read_signing_key, private(lock=forms.BestAvailableEncryption(b"x")), "passphrase"),
        (keys.read_signing_key, KEY.private_bytes_raw().hex(), "no such key file"),
    ]:
        with pytest.raises(Invalid, match=words) as refusal:
            read(text)
        assert max(text.split(), key=len) not in str(refusal.value)


async def test_a_policy_is_set_listed_and_enforced(command, ask, either_store, tmp_path):
    schema = {"required": ["title"]}
    (tmp_path / "bug.json").write_text(json.dumps(schema), encoding="utf-16")
    await command("policies", "set", "bug", "--guests", "own", "--guest-field", "title", "--schema", "bug.json")
    assert await ask("policies") == [{"type": "bug", "guests": "own", "guest_fields": ["title"], "schema": schema}]
    assert "title" in (await command("observe", "bug/1", "status=open", status=1)).stderr
    assert "The schema" in (await command("policies", "set", "bug", "--schema", "{title", status=1)).stderr
    await command("policies", "set", "bug")
    assert (await command("policies", "list")).stdout.splitlines()[1].split() == ["bug", "closed"]
