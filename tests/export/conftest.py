import shutil

import pytest

from tests.export.toolchains import build_library


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    return build_library(tmp_path_factory.mktemp("runtime"))
