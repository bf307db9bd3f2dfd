"""`triplegan figure`, and UGAN's bad generator."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from triplegan.inference.figures import GAP

SCALE = 4  # upscaling factor of the 12-pixel images
PITCH = 12 * SCALE + GAP


@pytest.fixture(scope="module")
def ugan_run(cli, data_directory, tmp_path_factory):
    run = tmp_path_factory.mktemp("ugan") / "run"
    cli("train", data_directory, "--out", run, "--method", "ugan", "--steps", 2, "--set", "baseline=false")
    return run


@pytest.fixture
def render_tiles(cli, tmp_path):
    """A function that renders a figure and returns its images as [row, column, height, width]."""

    def render(model, kind, *options):
        cli("figure", model, kind, "--out", tmp_path / "figure.png", *options)
        figure = np.asarray(Image.open(tmp_path / "figure.png").convert("L"), float)
        (tmp_path / "figure.png").unlink()
        figure = np.pad(figure, (0, GAP))
        figure = figure[:, figure.shape[1] % PITCH :]  # the titles are narrower than an image
        cells = figure.reshape(len(figure) // PITCH, PITCH, -1, PITCH).swapaxes(1, 2)
        cells = cells[:, :, :-GAP:SCALE, :-GAP:SCALE]
        return cells[:, cells.mean((0, 2, 3)) < 220]  # a column of titles is nearly white

    return render


def test_grid_has_one_row_per_class_and_depends_on_the_seed(trained_run, render_tiles):
    grid = render_tiles(trained_run, "grid")
    assert grid.shape[:2] == (3, 10)
    assert np.array_equal(grid, render_tiles(trained_run, "grid"))
    assert not np.array_equal(grid, render_tiles(trained_run, "grid", "--seed", 1))


def test_interpolation_is_smooth(trained_run, render_tiles):
    rows = render_tiles(trained_run, "interpolation")
    assert rows.shape[:2] == (3, 10)
    assert 0 < abs(np.diff(rows, axis=1)).mean() < abs(rows[:, 0] - rows[:, -1]).mean() / 3


def test_neighbors_figure_shows_nearest_training_image_and_augmented_copies(
    data_directory, trained_run, render_tiles
):
    files = [*data_directory.glob("train/*/*.png"), *data_directory.glob("unlabeled/*.png")]
    training_images = np.stack([np.asarray(Image.open(file), float) for file in files])
    rows = render_tiles(trained_run, "neighbors")
    assert rows.shape[:2] == (3, 6)
    for sample, neighbor, *copies in rows:
        assert any(np.array_equal(neighbor, image) for image in training_images)
        min_distance = np.linalg.norm(training_images - sample, axis=(1, 2)).min()
        assert np.linalg.norm(neighbor - sample) == pytest.approx(min_distance, rel=0.01)
        assert not any(np.array_equal(neighbor, copy) for copy in copies)


def test_neighbors_figure_requires_data_outside_a_run(
    cli, data_directory, trained_run, render_tiles, tmp_path
):
    model = shutil.copy(trained_run / "model.safetensors", tmp_path)
    result = cli("figure", model, "neighbors", "--out", tmp_path / "figure.png", check=False)
    assert (result.status, "--data" in result.stderr) == (2, True)
    assert np.array_equal(
        render_tiles(model, "neighbors", "--data", data_directory),
        render_tiles(trained_run, "neighbors")[:, :2],
    )


@pytest.mark.parametrize("kind", ["grid", "interpolation", "neighbors"])
def test_bad_generator_figures_are_unconditional(ugan_run, render_tiles, kind):
    assert (len(render_tiles(ugan_run, kind)), len(render_tiles(ugan_run, kind, "--bad"))) == (3, 6)


def test_bad_generator_is_sampled_scored_and_reported(cli, data_directory, ugan_run, tmp_path):
    cli("sample", ugan_run, "--bad", "--out", tmp_path / "bad", "--per-class", 4)
    assert len(list(tmp_path.glob("bad/unlabeled/*.png"))) == 4
    result = cli("sample", ugan_run, "--bad", "--class", "bar", "--out", tmp_path / "bar", check=False)
    assert (result.status, "unconditional" in result.stderr) == (2, True)
    options = ["--samples", "--bad", "--features", "none", "--count", 8, "--json"]
    scores = json.loads(cli("evaluate", ugan_run, data_directory, *options).stdout)["samples"]
    assert (scores["generator"], scores["count"], scores["in_class"]) == ("bad", 8, None)
    assert "The bad generator" in (ugan_run / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "file_name", "expected_message"),
    [
        (["collage"], "new.png", "Choose from: grid"),
        (["grid"], "new.jpg", ".png"),
        (["grid"], "existing.png", "exists and is not empty"),
        (["grid", "--bad"], "new.png", "no bad generator"),
    ],
)
def test_invalid_arguments_are_refused(cli, trained_run, tmp_path, arguments, file_name, expected_message):
    (tmp_path / "existing.png").write_text("user data")
    result = cli("figure", trained_run, *arguments, "--out", tmp_path / file_name, check=False)
    assert (result.status, expected_message in result.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]
