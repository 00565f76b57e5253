"""The public names of `envpg.relay`."""

from envpg.relay.geojson import read_zones
from envpg.relay.plan import Plan
from envpg.relay.planner import plan_relays
from envpg.relay.problem import relay_problem
from envpg.relay.reading import read_users
from envpg.relay.runs import resume_plans, write_plans
from envpg.relay.site import Site
from envpg.relay.users import Users

__all__ = [
    "Plan",
    "Site",
    "Users",
    "plan_relays",
    "read_users",
    "read_zones",
    "relay_problem",
    "resume_plans",
    "write_plans",
]
