"""Tests that are long, or need frameworks, conda, the floors or an S3 server: `make test-slow`.

A missing tool is a failure here, never a skip.
"""

import contextlib

import pytest

from tests.slow.environments import oldest_environment
from tests.slow.offline import offline


def pytest_configure(config):
    # Not a fixture: the libraries read their settings when a test module imports them.
    stack = contextlib.ExitStack()
    stack.enter_context(offline())
    config.add_cleanup(stack.close)


@pytest.fixture(scope="session")
def oldest():
    """The oldest Python, torch and other dependencies. A test that uses it needs a long timeout."""
    return oldest_environment()
