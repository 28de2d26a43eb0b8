"""Prints pip constraints that pin each dependency to the oldest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
extras = [requirement for group in project["optional-dependencies"].values() for requirement in group]
for requirement in [*project["dependencies"], *extras]:
    if ">=" in requirement:
        print(requirement.replace(">=", "=="))
