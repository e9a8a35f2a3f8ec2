import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from petac.learning.cache import Cache, read_example, write_example

ARRAYS = arrays.arrays(st.sampled_from(["?", "u1", "i2", "f2", "f4", "f8"]), arrays.array_shapes(min_dims=0))


@given(st.dictionaries(st.sampled_from(["image", "mask", "pixel_mm"]), ARRAYS, min_size=1))
def test_an_example_comes_back_as_written_even_after_an_edit(tmp_path_factory, example):
    path = tmp_path_factory.mktemp("cache") / "0.npy"
    write_example(path, example)
    for array in read_example(path).values():
        array[...] = 1
    for name, array in example.items():
        np.testing.assert_array_equal(read_example(path)[name], array, strict=True)


def test_an_example_depends_only_on_its_seed_split_and_number(tmp_path, toy_task):
    def simulate(folder, split, seed, number):
        return Cache(tmp_path / folder, split).simulate(toy_task, None, seed, number).read_bytes()

    simulate("a", "train", 0, 0)
    assert simulate("a", "train", 0, 1) == simulate("b", "train", 0, 1)
    others = [simulate("a", "train", 0, 0), simulate("a", "test", 0, 1), simulate("c", "train", 1, 1)]
    assert len({simulate("a", "train", 0, 1), *others}) == 4


def test_a_reader_draws_what_another_adds(tmp_path, monkeypatch):
    monkeypatch.setattr("petac.learning.cache._RELIST_SECONDS", -1)
    reader = Cache(tmp_path, "train")
    for number in range(3):
        write_example(reader.path(number), {"number": np.array(number)})
        drawn = reader.draw(np.random.default_rng(0), number + 1)
        assert sorted(int(example["number"]) for example in drawn) == list(range(number + 1))
