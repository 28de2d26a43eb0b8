import os

from hypothesis import HealthCheck, settings

# Tests must not read or fill the user's compile cache.
os.environ["STEPWELL_CACHE"] = "off"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
