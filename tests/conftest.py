import os
from pathlib import Path

import pytest
from hypothesis import settings

import fastrec

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def split():
    return fastrec.synthetic_ratings(300, 200, 20_000, rank=3, seed=1).split(0.1, 0)


@pytest.fixture(scope="session")
def real_file():
    """The path of a data set's zip in $FASTREC_TEST_DATA. Skips the test if it is not there."""

    def find(name):
        path = Path(os.environ.get("FASTREC_TEST_DATA", "../shared/data")) / name
        if not path.exists():
            pytest.skip(f"{name} is not in $FASTREC_TEST_DATA")
        return path

    return find
