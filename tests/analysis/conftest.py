from functools import partial

import pytest

from ..methods.cases import case_spec


@pytest.fixture(scope="session")
def spec_of(images, tmp_path_factory):
    return partial(case_spec, images, tmp_path_factory.mktemp("analysis-cases"))
