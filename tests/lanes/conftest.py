import pytest

import prefetchd


@pytest.fixture(autouse=True)
def uninstalled(on_the_shared_daemon):
    yield
    prefetchd.uninstall()
