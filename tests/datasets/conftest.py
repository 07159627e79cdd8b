import pytest

from tests.support import shared_daemon


@pytest.fixture(scope="session")
def daemon(tmp_path_factory, private_environment):
    """Pickles of these tests' datasets need torch, and what the tests' own modules import."""
    imported = "prefetchd.worker.loading", "torchvision", "pytest", "hypothesis"
    with shared_daemon(tmp_path_factory.mktemp("shared"), *imported) as running:
        yield running


@pytest.fixture(autouse=True)
def use_the_shared_daemon(on_the_shared_daemon):
    """For every test in this folder."""
