"""The report page, `summary.json` and the warnings of a finished run."""

import json
import shlex
from html.parser import HTMLParser

import numpy as np
import pytest
from run_files import read_summary
from synthetic import make_shapes

from triplegan import TripleGAN
from triplegan.inference.model import Model
from triplegan.training.report.diagnostics import diagnose
from triplegan.training.report.summary_text import format_summary
from triplegan.training.run_directory import RunDirectory

MARKUP_CLASS_NAMES = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "=1+1[red]\x1b[2J"]
SHORT_RUN_OPTIONS = ["--steps", 2, "--set", "evaluations=0"]


class ReportPage(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed((run / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_report_starts_with_the_summary_and_is_self_contained(trained_run):
    summary, page = read_summary(trained_run), ReportPage(trained_run)
    assert "on 60 test images (95% interval" in summary["verdict"][0]
    assert "quick labels-only baseline" in summary["verdict"][1]
    sections = ["By class", "Confusion matrix", "likely to be wrong", "Samples by class", "Interpolations"]
    indices = [page.text.index(text) for text in [*summary["verdict"], *sections, "Nearest", "Curves"]]
    assert indices == sorted(indices)
    assert {value[:15] for name, value in page.attributes if name in ("src", "href")} == {"data:image/png;"}
    assert "svg" in page.tags


def test_summary_scores_match_evaluate(cli, data_directory, trained_run):
    summary, scores = (
        read_summary(trained_run),
        json.loads(cli("evaluate", trained_run, data_directory, "--json").stdout),
    )
    for key in ("error", "count", "interval", "per_class", "confusions", "scored_on"):
        assert summary[key] == scores[key]
    assert (summary["steps"], summary["temperature"]) == (120, None)
    assert "Confidence is uncalibrated" in ReportPage(trained_run).text


def test_equal_time_command_trains_the_supervised_baseline(cli, trained_run, tmp_path):
    command = read_summary(trained_run)["baseline"]["equal_time"]
    assert command in ReportPage(trained_run).text
    arguments = shlex.split(command)
    time_index = arguments.index("--time")
    assert int(arguments[time_index + 1].removesuffix("s")) >= read_summary(trained_run)["seconds"]
    cli(*arguments[1:time_index], *arguments[time_index + 2 : -1], tmp_path / "run", *SHORT_RUN_OPTIONS)
    summary = read_summary(tmp_path / "run")
    assert (summary["method"], summary["count"], summary["baseline"]) == ("classifier", 60, None)


def test_equal_time_command_keeps_classifier_overrides(cli, data_directory, tmp_path):
    overrides = ["shape.height=12", "method.classifier.network.width=8", "method.classifier.average=null"]
    overrides += ["method.strong.fill=reflection", "method.alpha=0.3", "method.regularizer.threshold=0.5"]
    options = ["--flips", "all", "--device", "cpu", *(f"--set={override}" for override in overrides)]
    cli("train", data_directory, "--out", tmp_path / "run", "--steps", 2, *options)
    command = read_summary(tmp_path / "run")["baseline"]["equal_time"]
    assert "--flips all" in command
    arguments = shlex.split(command)
    time_index = arguments.index("--time")
    cli(*arguments[1:time_index], *arguments[time_index + 2 :], "--steps", 2)

    config, baseline = (RunDirectory(tmp_path / name).read_config() for name in ("run", "run-labels-alone"))
    assert (baseline.shape, baseline.origin.device) == (config.shape, "cpu")
    assert (baseline.method.classifier, baseline.method.strong) == (
        config.method.classifier,
        config.method.strong,
    )


def test_equal_time_call_keeps_the_settings(tmp_path):
    model = TripleGAN(steps=2, out=tmp_path / "run", settings={"shape.width": 12, "method.alpha": 0.3})
    model.fit(*make_shapes(180))
    baseline = eval(read_summary(tmp_path / "run")["baseline"]["equal_time"])
    assert (baseline.regularizer, baseline.settings) == ("none", {"shape.width": 12})


@pytest.mark.parametrize(
    ("error", "p_value", "expected_message"),
    [(0.1, 0.01, "run beat"), (0.19, 0.4, "not clearly beat"), (0.2, 1, "not beat"), (0.3, 0, "not beat")],
)
def test_summary_compares_the_run_with_the_baseline(error, p_value, expected_message):
    summary = {"error": error, "count": 100, "interval": [0, 1], "scored_on": "test", "excluded": {}}
    for reference in ("baseline", "linear_probe"):
        references = dict.fromkeys(["baseline", "linear_probe", "cross_validation"])
        references[reference] = {"error": 0.2, "p_value": p_value}
        assert expected_message in format_summary(summary | references, True)[1]


def test_report_has_no_error_estimate_without_held_out_labels(cli, data_directory, tmp_path):
    result = cli("train", data_directory / "train", "--out", tmp_path / "run", *SHORT_RUN_OPTIONS)
    summary, page = read_summary(tmp_path / "run"), ReportPage(tmp_path / "run")
    assert (summary["error"], summary["count"], summary["baseline"]) == (None, 0, None)
    for text in (result.stderr, page.text):
        assert "no estimate" in text and "triplegan evaluate" in text
    assert "Recall" not in page.text and "Error:" not in page.text


def test_generator_only_method_gets_a_report(cli, data_directory, tmp_path):
    cli("train", data_directory, "--out", tmp_path / "run", "--method", "cgan", *SHORT_RUN_OPTIONS)
    text = ReportPage(tmp_path / "run").text
    assert "trains no classifier" in text and "Samples by class" in text and "Recall" not in text
    result = cli("evaluate", tmp_path / "run", data_directory, check=False)
    assert (result.status, "no classifier" in result.stderr) == (2, True)
    options = ["--samples", "--features", "none", "--count", 6, "--json"]
    scores = json.loads(cli("evaluate", tmp_path / "run", data_directory, *options).stdout)
    assert (scores["error"], scores["samples"]["count"], scores["samples"]["in_class"]) == (None, 6, None)


@pytest.mark.parametrize("extra_class_count", [0, 27], ids=["confusion-table", "confusion-image"])
def test_class_names_are_escaped(cli, tmp_path, extra_class_count):
    names = np.array(MARKUP_CLASS_NAMES + [f"class {index}" for index in range(extra_class_count)])
    x, y = make_shapes(60, side=8)[0], np.resize(names, 30)
    np.savez(tmp_path / "data.npz", x_train=x[:30], y_train=y, x_test=x[30:], y_test=np.roll(y, 1))
    train_result = cli("train", tmp_path / "data.npz", "--out", tmp_path / "<b>run", *SHORT_RUN_OPTIONS)
    page = ReportPage(tmp_path / "<b>run")
    assert "script" not in page.tags and "onerror" not in dict(page.attributes)
    assert all(name.replace("\x1b", "\\x1b") in page.text for name in [*MARKUP_CLASS_NAMES, "<b>run"])
    assert ("most frequent confusions" in page.text) == bool(extra_class_count)
    evaluate_result = cli("evaluate", tmp_path / "<b>run", tmp_path / "data.npz")
    assert ("20 weakest classes" in evaluate_result.stdout) == bool(extra_class_count)
    assert "\x1b" not in train_result.stderr + evaluate_result.stdout
    assert "=1+1[red]\\x1b[2J" in train_result.stderr


def test_mislabeled_images_rank_first_among_errors_and_suspect_labels(cli, trained_run, tmp_path):
    x, labels = make_shapes(72, seed=3)
    y = np.array(["bar", "cross", "ring"])[labels]
    y[6] = y[42] = "ring"
    np.savez(tmp_path / "data.npz", x_train=x[:36], y_train=y[:36], x_test=x[36:], y_test=y[36:])
    cli("train", tmp_path / "data.npz", "--out", tmp_path / "run", "--from", trained_run, *SHORT_RUN_OPTIONS)
    summary = read_summary(tmp_path / "run")
    for key, path in [("doubted_labels", "6"), ("mistakes", "test:6")]:
        assert summary[key][0].items() >= {"path": path, "label": "ring", "rival": "bar"}.items()
        assert ("alt", path) in ReportPage(tmp_path / "run").attributes


def test_confidence_is_calibrated_on_the_validation_split(cli, trained_run, tmp_path):
    # With 30% label noise in the held-out splits, the calibrated confidence is about 70%.
    x, labels = make_shapes(812, seed=4)
    is_mislabeled = (np.arange(812) % 10 < 3) & (np.arange(812) >= 12)
    y = np.array(["bar", "cross", "ring"])[(labels + is_mislabeled * (1 + np.arange(812) // 30 % 2)) % 3]
    splits = {"train": slice(12), "val": slice(12, 212), "test": slice(212, None)}
    data = tmp_path / "data.npz"
    arrays = {"x": x, "y": y}
    np.savez(
        data, **{f"{key}_{split}": arrays[key][rows] for split, rows in splits.items() for key in arrays}
    )
    cli("train", data, "--out", tmp_path / "run", "--from", trained_run, *SHORT_RUN_OPTIONS)
    before, after = (
        json.loads(cli("evaluate", model, data, "--json").stdout) for model in (trained_run, tmp_path / "run")
    )
    assert (before["calibrated"], after["calibrated"]) == (False, True)
    assert after["calibration_error"] < 0.1 < 0.2 < before["calibration_error"]
    np.savez(tmp_path / "new.npz", x=x[:3])
    assert "uncalibrated" in cli("predict", trained_run, tmp_path / "new.npz").stderr
    assert cli("predict", tmp_path / "run", tmp_path / "new.npz").stderr == ""


NORMAL_SUMMARY = {
    "data": {"classes": {"a": 5, "b": 5}},
    "unlabeled_predictions": {"a": 60, "b": 40},
    "samples": {"diversity": {"a": 0.9, "b": None}, "own_classifier_agrees": 0.9},
}


@pytest.mark.parametrize(
    ("changes", "acceptance_rates", "expected_kinds"),
    [
        ({}, [0, 0.5, 0.8], []),
        ({"unlabeled_predictions": {"a": 99, "b": 1}}, [], ["vanished-class"]),
        (
            {"unlabeled_predictions": {"a": 99, "b": 1}, "data": {"classes": {"a": 99, "b": 1}}},
            [],
            ["few-labels"],
        ),
        ({"per_class": {"b": {"count": 30, "predicted": 0}}}, [], ["vanished-class"]),
        ({"samples": {"diversity": {"a": 0.01}, "own_classifier_agrees": 1}}, [], ["collapsed-generator"]),
        ({"samples": {"diversity": {"a": 1}, "own_classifier_agrees": 0.2}}, [], ["off-class-samples"]),
        ({}, [0, 0.8, 0.3], ["dry-pseudo-labels"]),
        ({}, [0, 0, 0], ["dry-pseudo-labels"]),
    ],
)
def test_diagnose_returns_expected_warning_kinds(changes, acceptance_rates, expected_kinds):
    warnings = diagnose(
        NORMAL_SUMMARY | changes, [{"classifier/accepted": rate} for rate in acceptance_rates]
    )
    assert [warning["kind"] for warning in warnings] == expected_kinds


def test_warnings_appear_in_stderr_report_and_summary(cli, data_directory, trained_run, tmp_path):
    degenerate_model = Model.load(trained_run)
    degenerate_model.classifier.head.weight.zero_()
    degenerate_model.classifier.head.bias[2] = -1000
    for weight in degenerate_model.get_generator().parameters():
        weight.zero_()
    degenerate_model.save(tmp_path / "degenerate.safetensors")
    options = ["--from", tmp_path / "degenerate.safetensors", "--set", "method.regularizer.threshold=1"]
    result = cli("train", data_directory, "--out", tmp_path / "run", *options, *SHORT_RUN_OPTIONS)
    warnings = {warning["kind"]: warning for warning in read_summary(tmp_path / "run")["warnings"]}
    assert warnings.keys() >= {"vanished-class", "collapsed-generator", "dry-pseudo-labels"}
    assert "'ring'" in warnings["vanished-class"]["problem"]
    for warning in warnings.values():
        for text in (result.stderr, ReportPage(tmp_path / "run").text):
            assert f"{warning['problem']} {warning['remedy']}" in text
