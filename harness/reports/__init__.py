"""What people read about runs, as plain JSON. These need only a store: no agents, no key and no model."""

from harness.reports.auditing import audit
from harness.reports.failures import count_by_capability, list_failures, propose_capability
from harness.reports.markdown import audit_markdown
from harness.reports.reviewing import review_batch, review_item

__all__ = [
    "audit",
    "audit_markdown",
    "count_by_capability",
    "list_failures",
    "propose_capability",
    "review_batch",
    "review_item",
]
