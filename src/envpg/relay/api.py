"""The public names of `envpg.relay`."""

from envpg.relay.planner import Plan, origin, plan_relays, relay_problem
from envpg.relay.site import Site
from envpg.relay.users import Users, read_users

__all__ = ["Plan", "Site", "Users", "origin", "plan_relays", "read_users", "relay_problem"]
