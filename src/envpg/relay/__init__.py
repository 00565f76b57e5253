"""Plan a network of relays between users and a base."""

from typing import TYPE_CHECKING

from envpg.lazy import exports_of

if TYPE_CHECKING:
    from envpg.relay.api import *  # noqa: F403
else:
    __getattr__, __dir__ = exports_of(__name__)
