"""A model large enough for several buckets, which the reference cases are not."""

import numpy as np
import pytest
from harness import train

OPTIONS = "--hidden 601,467,577 --activation tanh --batch-size 50 --steps 3 --clip-norm 0.5 --weight-decay 0.01"


@pytest.mark.parametrize("optimizer", ["--optimizer sgd --momentum 0.9 --lr 0.5", "--optimizer lamb --lr 0.01"])
def test_shards_of_several_buckets_train_and_resume_like_one_rank(optimizer, data, tmp_path):
    options = f"--data {data} {OPTIONS} {optimizer}"
    expected = train(tmp_path / "alone", f"{options} --steps 6").weights()
    train(tmp_path / "shared", options, 3)
    actual = train(tmp_path / "shared", f"{options} --steps 6", 2).weights()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=2e-5, err_msg=name)
