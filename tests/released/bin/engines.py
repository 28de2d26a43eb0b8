"""What `programs/stored.py` imports, from the place where it looks."""

import json
from pathlib import Path

from tests.test_cases import assert_matches, stored_runs

SHARED = Path(__file__).resolve().parents[1]


class Case:
    """The answers that a framework gave for the model which a stored file came from."""

    def __init__(self, folder):
        self.folder = folder
        self.name = folder.name
        self.spec = json.loads((folder / "case.json").read_text())

    def runs(self):
        runs = list(stored_runs(self.folder))
        assert runs
        return runs

    def mismatch(self, got, expected):
        try:
            assert_matches(got, expected, self.spec)
        except AssertionError as error:
            return str(error) or "the dtypes or shapes differ"
        return None
