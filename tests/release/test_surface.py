import pytest

from tests.release import surface

RULE = (
    "Additions need the listing regenerated: run `python -m tests.release.surface` and commit surface.txt. "
    "Removals are forbidden, and so is any change that breaks a caller."
)


def test_the_public_surface_is_the_one_in_the_listing():
    listed, now = surface.listed(), surface.current()
    lost = [f"removed or changed: {line}" for line in surface.broken(listed, now)]
    added = [f"not listed: {line}" for line in now if line not in listed]
    if lost or added:
        pytest.fail("\n".join([RULE, *lost, *added]), pytrace=False)


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        ("a.f(x, *, y=1)", "a.f(x, z=None, *, y=1, w=2)", True),
        ("a.f(x, *, y=1)", "a.f(x)", False),
        ("a.f(x, *, y=1)", "a.f(x, *, y=2)", False),
        ("a.f(x)", "a.f(x, y)", False),
        ("a.f(x, y)", "a.f(y, x)", False),
        ("a.f(x, y=1)", "a.f(x, *, y=1)", False),
        ("a.f(x)", "async a.f(x)", False),
        ("a.Name", "a.Other", False),
        ("result a.Name.field", "a.Name.field", True),
        ("command substrate get : --json", "command substrate get : --at= --json", True),
        ("command substrate get : --json", "command substrate get : --at=! --json", False),
        ("command substrate get : --json", "command substrate get", False),
        ("route GET /a", "route GET /a : after=", True),
        ("route GET /a : after= limit=", "route GET /a : after=", False),
        ("error gone : 410", "error gone : 404", False),
    ],
)
def test_an_addition_is_told_from_a_removal(before, after, kept):
    assert surface.broken([before], [after]) == ([] if kept else [before])
