from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.data.dataset import Dataset
from trainer.data.splits import seed_hash, split_dataset, split_rows
from trainer.settings import Settings


@pytest.mark.parametrize(
    ("parts", "expected"), [((0, 0), 894182419), ((0, 1), 1514274641), ((1, 0), 785910682)]
)
def test_seeds_are_domainbeds(parts, expected):
    assert seed_hash(*parts) == expected


def test_the_split_of_pacs_art_is_domainbeds():
    kept, aside = split_rows(2048, 0.2, seed_hash(0, 0))
    assert (len(kept), len(aside)) == (1639, 409)
    assert list(aside[:3]) == [548, 677, 1997]
    assert list(kept[:3]) == [895, 510, 1575]


@given(st.integers(1, 3000), st.integers(0, 2**31 - 1))
def test_every_image_is_on_exactly_one_side(count, seed):
    kept, aside = split_rows(count, 0.2, seed)
    assert sorted([*kept, *aside]) == list(range(count))
    assert len(aside) == count // 5


def test_a_domains_split_does_not_depend_on_the_target(make_spec):
    dataset = Dataset.load(make_spec().manifest)
    settings = Settings(dataset="", backbone="", method="", held_out=("sketch",), seed=3)
    as_source = split_dataset(dataset, settings)
    as_target = split_dataset(dataset, replace(settings, held_out=("photo",)))
    kept, aside = split_rows(30, 0.2, seed_hash(3, 1))
    for subset in (as_source.train[1], as_target.test[0]):
        np.testing.assert_array_equal(subset.rows, kept)
    for subset in (as_source.val[1], as_target.rest[0]):
        np.testing.assert_array_equal(subset.rows, aside)
