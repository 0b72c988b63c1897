import pytest

from tests.golden.harness import serve


@pytest.fixture(scope="package")
def golden_bridge(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("golden-bridge")) as urls:
        yield urls
