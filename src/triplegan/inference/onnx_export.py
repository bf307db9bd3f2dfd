"""Export of the networks as self-contained ONNX files."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from triplegan.inference.model import FROZEN_CLASSIFIER, Model
from triplegan.utils.devices import CPU, fork_rng
from triplegan.utils.errors import UserError, import_extra
from triplegan.utils.files import require_empty_path, write_atomically

OPSET_VERSION = 18
BATCH_AXIS = {0: "batch"}


class _ExportModule(nn.Module):
    """Wraps one network of a model, with images in the user's format: NHWC, in the original value range."""

    def __init__(self, model: Model, player: str) -> None:
        super().__init__()
        self.net = copy.deepcopy(model.nets[player]).cpu()
        self.model = replace(model, nets={player: self.net}, device=CPU)
        self.image, self.shape = model.metadata.image, model.metadata.shape
        self.dtype = torch.uint8 if self.image.dtype == "uint8" else torch.float32


class _ClassifierModule(_ExportModule):
    def forward(self, images: Tensor) -> Tensor:
        image, shape = self.model.input_format, self.shape
        x = ((images.float() - image.low) / (image.high - image.low)).clamp(0, 1).permute(0, 3, 1, 2)
        x = _resize_bilinear(x, image.height, image.width)
        if not self.model.frozen_classifier and (shape.height, shape.width) != (image.height, image.width):
            x = _resize_bilinear(x, shape.height, shape.width)
        return self.model.compute_logits(2 * x - 1).softmax(1)


class _GeneratorModule(_ExportModule):
    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        image = self.image
        x = self.net(noise, torch.zeros_like(noise[:, 0]).long() if labels is None else labels)
        x = _resize_bilinear(x, image.height, image.width)
        normalized = ((x + 1) / 2).clamp(0, 1).permute(0, 2, 3, 1)
        values = image.low + normalized * (image.high - image.low)
        return values.round().to(self.dtype) if self.dtype == torch.uint8 else values


def _resize_bilinear(x: Tensor, height: int, width: int) -> Tensor:
    """Pillow's bilinear resize as two matrix products, because runtimes antialias `Resize` differently."""

    def build_matrix(input_size: int, output_size: int) -> Tensor:
        centers = torch.arange(input_size) + 0.5
        scale = (centers[-1] + 0.5) / output_size
        distances = (centers - scale * (torch.arange(output_size)[:, None] + 0.5)).abs()
        weights = (1 - distances / scale.clamp(min=1)).relu()
        return weights / weights.sum(1, keepdim=True)

    return build_matrix(x.shape[2], height) @ x @ build_matrix(x.shape[3], width).T


def export_onnx(model: Model, directory: Path) -> list[Path]:
    """Write `classifier.onnx` and `generator.onnx` to `directory`, for the networks that `model` has."""
    for module in ("onnx", "onnxscript"):
        import_extra(module, "onnx", "Export to ONNX")
    exporters = {"classifier": _export_classifier, "generator": _export_generator}
    files = {player: directory / f"{player}.onnx" for player in exporters if player in model.nets}
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file. Pass a directory to --out.")
    for file in files.values():
        require_empty_path(file)
    with fork_rng(CPU):
        contents = {file: exporters[player](model) for player, file in files.items()}
    with ExitStack() as stack:  # write all files or none, so that a failure does not block a retry
        for file, content in contents.items():
            stack.enter_context(write_atomically(file)).write_bytes(content)
    return list(contents)


def _export_classifier(model: Model) -> bytes:
    module = _ClassifierModule(model, FROZEN_CLASSIFIER if model.frozen_classifier else "classifier")
    height, width, channels = model.input_format.shape
    images = torch.zeros(2, height + 1, width + 3, channels, dtype=module.dtype)  # a generic example size
    inputs = {"images": (images, BATCH_AXIS | {1: "height", 2: "width"})}
    is_calibrated = model.metadata.temperature is not None
    return _export_module(module, inputs, "probabilities", {"calibrated": is_calibrated})


def _export_generator(model: Model) -> bytes:
    inputs = {"noise": (model.sample_noise(2), BATCH_AXIS)}
    if model.get_generator().conditional:
        inputs["labels"] = torch.arange(2), BATCH_AXIS
    noise = model.metadata.networks["generator"].noise_distribution
    return _export_module(_GeneratorModule(model, "generator"), inputs, "images", {"noise": noise})


def _export_module(
    module: _ExportModule,
    inputs: Mapping[str, tuple[Tensor, dict[int, str]]],
    output_name: str,
    metadata: Mapping[str, object],
) -> bytes:
    """Return the serialized graph. `inputs` maps each input name to an example and its dynamic axes."""
    examples, axes = zip(*inputs.values(), strict=True)
    with _suppress_exporter_warnings():
        program = torch.onnx.export(
            module.eval(),
            examples,
            input_names=list(inputs),
            output_names=[output_name],
            dynamic_shapes=axes,
            opset_version=OPSET_VERSION,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    proto, image = program.model_proto, module.image
    graph = proto.graph
    if not all(value.type.tensor_type.shape.dim[0].dim_param for value in graph.input):
        raise UserError("A network fixes the batch size. In your module, replace len(x) with x.shape[0].")
    # Remove the exporter's stack traces, which contain local file paths.
    messages: list[Any] = [*graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for message in [*messages, proto, graph]:
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
    classes = module.model.metadata.classes
    common = {"classes": classes, "image_shape": image.shape, "range": [image.low, image.high]}
    for key, value in (common | dict(metadata)).items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    return proto.SerializeToString()


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Suppress the exporter's warnings about its internals and about unused optional packages."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
