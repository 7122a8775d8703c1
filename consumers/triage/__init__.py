"""From a reported bug to one branch and one pull request, under the operator's contract."""

from consumers.triage.daemon import Triage

__all__ = ["Triage"]
