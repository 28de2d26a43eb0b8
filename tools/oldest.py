"""Prints pip constraints that pin each dependency to the oldest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["tensorflow"]]:
    name, oldest = requirement.split(">=")
    print(f"{name}=={oldest}")
