import pytest

from substrate import Invalid
from substrate.operator_token import announced, find_token, stored_token


def test_the_token_is_generated_once_for_its_owner_alone(tmp_path):
    path = tmp_path / "substrate.db.token"
    token = stored_token(path)
    assert len(token) > 40 and token == stored_token(path) != stored_token(tmp_path / "other.db.token")
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.glob("substrate.db*")) == [path]


def test_a_token_file_saved_by_an_editor_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "substrate.db.token"
    path.write_bytes(b"\xef\xbb\xbfmine\r\n")
    path.chmod(0o644)
    assert stored_token(path) == "mine"
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text("\n")
    with pytest.raises(Invalid, match=r"substrate\.db\.token"):
        stored_token(path)


@pytest.mark.parametrize("bound", ["127.0.0.1", "0.0.0.0"])
def test_the_token_is_found_only_for_loopback_while_the_server_lives(tmp_path, bound):
    path = tmp_path / "substrate.db.token"
    token = stored_token(path)
    with announced(path, bound, 7411):
        assert find_token("127.0.0.1", 7411) == find_token("localhost", 7411) == token
        assert find_token("127.0.0.1", 7412) is None
        for host in ["example.com", "192.0.2.1", "localhost.example.com", "127.0.0.1.example.com", "::1"]:
            assert find_token(host, 7411) is None
    assert find_token("127.0.0.1", 7411) is None
