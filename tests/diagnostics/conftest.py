"""Fixtures that the tests of the OOM check share."""

import gc

import pytest


@pytest.fixture
def small_heap():
    """Hide the objects of earlier tests from the check, which looks through all that there are."""
    gc.freeze()
    yield
    gc.unfreeze()
