"""The one way in which writes become a request to the log: the operator's, a principal's, a guest's and the store's."""

from collections.abc import Sequence

from substrate.model import admission, compression
from substrate.model.drafted import Drafted
from substrate.model.limits import StoreLimits
from substrate.model.records import Writer
from substrate.model.writes import WriteLike, check_writes
from substrate.storage.commit.append import Append


def assemble(writer: Writer, writes: Sequence[WriteLike], limits: StoreLimits, *, internal: bool = False) -> Append:
    """Check and encode the writes for `Engine.append`. Only `internal` ones may name the store's own types."""
    if isinstance(writes, Drafted):
        return Append(writer, writes.drafts)
    drafts = admission.draft(check_writes(writes, limits), limits, internal=internal)
    drafts = [each._replace(body=compression.prepare(each.body)) if each.body else each for each in drafts]
    return Append(writer, drafts)
