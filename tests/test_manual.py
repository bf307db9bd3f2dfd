"""The documentation's examples run as written, with a smaller step count."""

import csv
import re
import shlex
from pathlib import Path

import pytest
from PIL import Image
from synthetic import CLASSES, make_shapes

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def complete_table(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    table.write_text(
        "path,label\n" + "".join(f"{path},{CLASSES[int(Path(path).stem) % 3]}\n" for path in paths)
    )


def test_tutorial_runs_from_unlabeled_images_to_an_exported_model(cli, data_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Path("checked").symlink_to(data_directory / "test")
    for index, image in enumerate(make_shapes(120, seed=3)[0]):
        Image.fromarray(image[..., 0]).save(f"photos/{index}.png")
    for line in "".join(read_code_blocks("docs/tutorial.md", "sh")).splitlines():
        _, *arguments = shlex.split(line.replace("--time 5m", "--steps 4"))
        cli(*arguments)
        if arguments[0] == "suggest":
            complete_table(Path(arguments[-1]))
    namespace = {}
    exec(read_code_blocks("docs/tutorial.md", "python")[0], namespace)
    assert namespace["new_images"].shape[:3] == (8, 12, 12)
    assert len(Path("predictions.csv").read_text().splitlines()) == 121
    assert {file.name for file in Path("onnx").iterdir()} == {"classifier.onnx", "generator.onnx"}


@pytest.mark.parametrize("page", ["README.md", "docs/reference.md"])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = make_shapes(30)
    namespace = {"images": images, "labels": [["cat", "dog", None][label] for label in labels]}
    exec(re.sub(r'time="\w+"', "steps=3", read_code_blocks(page, "python")[0]), namespace)
    assert namespace["model"].predict(namespace["images"][:2]).shape == (2,)
    assert Path("model.safetensors").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]
