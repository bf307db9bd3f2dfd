"""The Python examples of docs/extending.md, executed verbatim."""

import re
from pathlib import Path

import numpy as np

from triplegan.game import Method
from triplegan.regularizers import Regularizer
from triplegan.training.run_directory import RunDirectory

PAGE = Path(__file__).parents[1] / "docs" / "extending.md"


def test_examples_run_and_learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for base_class in (Method, Regularizer):  # unregister the examples' classes after the test
        monkeypatch.setattr(base_class, "registry", dict(base_class.registry))
    namespace = {"__name__": "example"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), namespace)

    images, labels = namespace["images"][100:500], namespace["digits"].target[100:500]
    for name in ("own_network", "own_regularizer", "own_method"):
        assert namespace[name].score(images, labels) > 0.5, name
    np.testing.assert_array_equal(
        namespace["loaded"].predict(images), namespace["own_network"].predict(images)
    )
    assert namespace["samples"].shape == (4, 8, 8)
    run = RunDirectory(tmp_path / "sparring-run")
    assert run.read_config().method == namespace["game"]
    assert {"classifier/synthetic", "generator/entropy"} <= run.read_metrics()[-1].keys()
