"""What a user has set and allowed, for themselves and for a project. The command line only shows it."""

from ferrule.settings.approvals import Approvals, Offer
from ferrule.settings.project import Settings

__all__ = ["Approvals", "Offer", "Settings"]
