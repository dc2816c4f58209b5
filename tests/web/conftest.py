import pytest

from web.browser import launch_browser


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    """One Chromium for all the tests. It can fetch whatever they put in their `tmp_path`."""
    with launch_browser(tmp_path_factory.getbasetemp()) as chromium:
        yield chromium
