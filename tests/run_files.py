"""Readers for the files in a run directory."""

import json


def read_json(run, name):
    return json.loads((run / name).read_text())


def read_summary(run):
    return read_json(run, "summary.json")


def read_metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def read_model_bytes(run):
    return (run / "model.safetensors").read_bytes()
