"""Programs that use a DataLoader in unusual ways see the same with and without `install`."""

import pytest

from tests.lanes.kinds import with_and_without
from tests.lanes.programs import PROGRAMS
from tests.support import RunningDaemon
from tests.toys import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """With default options, so that the pool grows when its workers wait for each other."""
    with RunningDaemon(tmp_path_factory.mktemp("default") / "daemon", []) as running:
        yield running


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_sees_the_same(name):
    assert_same(*with_and_without(lambda _: PROGRAMS[name]()))
