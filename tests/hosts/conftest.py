"""Finds the programs under test, and the hosts."""

import os
import shutil

import pytest

from cell import Programs
from recipes import PACKAGES


def program(variable: str, name: str) -> str:
    found = shutil.which(os.environ.get(variable, ""))
    if not found:
        pytest.exit(f"Set {variable} to the path of the program {name}.", returncode=2)
    return os.path.abspath(found)


@pytest.fixture(scope="session")
def programs() -> Programs:
    if not PACKAGES.exists():
        pytest.exit("The hosts are not installed. Run .ci/hosts.", returncode=2)
    return Programs(
        mcplane=program("MCPLANE_CMD", "mcplane"),
        incident_triage=program("INCIDENT_TRIAGE_CMD", "incident-triage"),
    )
