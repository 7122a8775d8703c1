"""Approval by link: signed links, the pages that they open, and the consumer that emails them."""

from consumers.approvals.links import Links
from consumers.approvals.mailer import mailer
from consumers.approvals.pages import Pages
from consumers.approvals.smtp import Smtp

__all__ = ["Links", "Pages", "Smtp", "mailer"]
