"""The commands that check and repair. A saved head is evidence, so it is replaced only by one that extends it."""

import os
from contextlib import suppress
from pathlib import Path

import click
from pydantic import ValidationError

from substrate import files
from substrate.cli import kit
from substrate.errors import Invalid, SubstrateError
from substrate.model import jsontext
from substrate.model.records import Head, Verification
from substrate.store import Store
from substrate.textfiles import read_text

_MAX_HEAD_BYTES = 64 * 2**10


@click.command(
    epilog=kit.examples(
        "substrate verify",
        "substrate verify --save-head head.json",
        "substrate verify --head head.json",
    )
)
@click.option("--head", metavar="FILE", help="Also check that the log still holds the head saved in FILE.")
@click.option("--save-head", metavar="FILE", help="Save the signed head. A head already in FILE is checked first.")
@kit.json_option
@kit.with_store()
async def verify(store: Store, head: str | None, save_head: str | None, as_json: bool) -> int:
    """Check that nothing in the log was changed or removed.

    Exits 1 and names the first damaged position if so. Keep the signed head somewhere else: only against a saved head
    can a log whose end was cut off be told from a shorter one.
    """
    if head == "" or save_head in ("", "-"):
        raise click.UsageError("Give the name of a file for the head.")
    earlier = [] if head is None else [_read_head(head)]
    if save_head and (replaced := _head_to_replace(save_head)) and replaced not in earlier:
        earlier.append(replaced)
    result = await store.verify(earlier[0] if earlier else None)
    if result.ok and len(earlier) > 1:
        result = await store.verify(earlier[1])
    if save_head and result.head:
        _write_head(save_head, result.head)

    if as_json:
        kit.print_json(result)
    else:
        _report(result, earlier)
        if save_head:
            kit.note(f"Saved the head to {save_head}." if result.head else f"{save_head} was left as it is.")
    return 0 if result.ok else 1


@click.command(epilog=kit.examples("substrate rebuild"))
@kit.json_option
@kit.with_store()
async def rebuild(store: Store, as_json: bool) -> None:
    """Derive every snapshot and index from the log again.

    The log is not changed, and other writers may carry on meanwhile.
    """
    result = await store.rebuild()
    if as_json:
        kit.print_json(result)
    else:
        kit.say(f"Rebuilt {_count(result.entities, 'snapshot')}; {result.repaired:,} had differed from the log.")


def _report(result: Verification, earlier: list[Head]) -> None:
    if not result.ok:
        place = "" if result.damaged_position is None else f" at position {result.damaged_position}"
        kit.say(f"Verification failed{place}. {kit.show(result.problem)}")
        return
    kit.say(f"The log is intact: {_count(result.observations, 'observation')}.")
    for head in earlier:
        kit.say(f"It holds the head saved at position {head.position}.")
    kit.say(f"Signed head: {kit.to_json(result.head)}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _read_head(path: str) -> Head:
    """The head in a file from `--save-head`, or in the saved output of `verify`, with or without `--json`."""
    text = read_text(path, _MAX_HEAD_BYTES)
    try:
        saved = jsontext.parse(text[text.index("{") : text.rindex("}") + 1].encode())
        return Head.model_validate(saved.get("head", saved))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc'])) or 'head'}: {fault['msg']}"
    except SubstrateError:
        cause = "its JSON is damaged, or there is more than one object"
    except ValueError:
        cause = "it holds no JSON object"
    raise Invalid(f"{path} is not a saved head ({cause}). Give a file made by `substrate verify --save-head FILE`.")


def _head_to_replace(path: str) -> Head | None:
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return None
    with suppress(SubstrateError):
        if os.path.isfile(path):
            return _read_head(path)
    raise Invalid(f"{path} exists and is not a saved head, so it was not replaced. Choose another name.")


def _write_head(path: str, head: Head) -> None:
    try:
        files.write(Path(path).resolve(), f"{head.model_dump_json(indent=2)}\n".encode())
    except OSError as error:
        raise Invalid(
            f"The log is intact, but {path} cannot be written: {error.strerror}. Save it elsewhere."
        ) from None
