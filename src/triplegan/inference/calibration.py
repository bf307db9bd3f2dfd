"""Temperature scaling of the classifier's confidence."""

from dataclasses import replace

import numpy as np

from triplegan.data import Split
from triplegan.data.subsets import subsample_split
from triplegan.inference.metrics.classification import MAX_TEMPERATURE, MIN_TEMPERATURE, fit_temperature
from triplegan.inference.model import Model

MAX_CALIBRATION_IMAGES = 2000


def calibrate_model(model: Model, validation: Split) -> Model:
    """Return `model` with a temperature fitted on `validation`, or unchanged if that split is empty."""
    if not len(validation) or "classifier" not in model.nets:
        return model
    validation = subsample_split(validation, MAX_CALIBRATION_IMAGES)
    logits = model.predict_logits(validation)
    temperature = fit_temperature(logits.numpy() * (model.metadata.temperature or 1.0), validation.labels)
    return replace(model, metadata=model.metadata.replace(temperature=temperature))


def match_mean_confidence(model: Model, images: Split, confidence: float) -> Model:
    """Return the uncalibrated `model` with the temperature at which its mean confidence is `confidence`."""
    logits, temperatures = model.predict_logits(images), np.geomspace(MIN_TEMPERATURE, MAX_TEMPERATURE, 200)
    errors = [
        abs(float((logits / temperature).softmax(1).amax(1).mean()) - confidence)
        for temperature in temperatures
    ]
    return replace(model, metadata=model.metadata.replace(temperature=float(temperatures[np.argmin(errors)])))
