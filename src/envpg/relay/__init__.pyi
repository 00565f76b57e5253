from .geojson import read_zones as read_zones
from .plan import Plan as Plan
from .planner import plan_relays as plan_relays
from .problem import relay_problem as relay_problem
from .reading import read_users as read_users
from .runs import resume_plans as resume_plans, write_plans as write_plans
from .site import Site as Site
from .users import Users as Users
