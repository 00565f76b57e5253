"""Plan a network of relays between users and bases."""

# Each name is imported on first use, so that the commands start without JAX.
lazy from envpg.relay.geojson import read_zones as read_zones
lazy from envpg.relay.plan import Plan as Plan
lazy from envpg.relay.planner import plan_relays as plan_relays
lazy from envpg.relay.problem import relay_problem as relay_problem
lazy from envpg.relay.reading import read_users as read_users
lazy from envpg.relay.runs import resume_plans as resume_plans, write_plans as write_plans
lazy from envpg.relay.site import Site as Site
lazy from envpg.relay.users import Users as Users

__all__ = [name for name in dir() if not name.startswith("_")]
