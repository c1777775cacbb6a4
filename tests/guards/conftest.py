import pytest

from tests.guards.releases import RELEASES, restore


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def released(project, release):
    """The project's database is as the release left it; these were its public rows."""
    return restore(project, release)
