"""Loading Hugging Face vision models, by name or from a directory, without running their code."""

import json
import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors.torch import load_file

from triplegan.utils.errors import UserError, import_extra

CONFIG_FILE_NAME, WEIGHTS_FILE_NAME = "config.json", "model.safetensors"
CONNECTION_TIMEOUT = 3  # seconds
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def import_transformers() -> ModuleType:
    return import_extra("transformers", "pretrained", "A pretrained model")


def get_directory(source: str, option: str) -> Path:
    """`source` itself, or its snapshot in the Hugging Face cache, which is downloaded once with progress."""
    if Path(source).is_dir():
        return Path(source)
    import huggingface_hub

    with translate_errors(source, option):
        if not isinstance(huggingface_hub.try_to_load_from_cache(source, WEIGHTS_FILE_NAME), str):
            url = huggingface_hub.hf_hub_url(source, CONFIG_FILE_NAME)
            huggingface_hub.get_hf_file_metadata(url, timeout=CONNECTION_TIMEOUT)  # fails without retries
            huggingface_hub.snapshot_download(source, allow_patterns="model*.safetensors*")
        cached = huggingface_hub.try_to_load_from_cache(source, CONFIG_FILE_NAME)
        return Path(
            cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(source, CONFIG_FILE_NAME)
        ).parent


def read_config(source: str, families: Collection[str], option: str) -> dict[str, Any]:
    """The config.json of `source`, whose `model_type` must be in `families`. Errors name `option`."""
    directory = get_directory(source, option)
    with translate_errors(source, option):
        fields = json.loads((directory / CONFIG_FILE_NAME).read_bytes())
        if (family := fields.get("model_type")) not in families:
            model_type = "timm" if "pretrained_cfg" in fields else family or "missing"
            supported = ", ".join(families)
            raise ValueError(f"its model type is {model_type}; use a transformers model of type {supported}")
        return fields


def read_weights(source: str, option: str) -> dict[str, torch.Tensor]:
    shards = sorted(get_directory(source, option).glob("model*.safetensors"))
    return {name: tensor for shard in shards for name, tensor in load_file(shard).items()}


def get_view_indices(layer_count: int) -> list[int]:
    """The layers whose features a frozen backbone provides: after a half, three quarters and all of them."""
    return sorted({math.ceil(layer_count * fraction) - 1 for fraction in (0.5, 0.75, 1)})


def load_model(source: str, option: str) -> Any:
    """The pretrained model in float32, whatever the dtype of its checkpoint."""
    directory = get_directory(source, option)
    with translate_errors(source, option), _suppress_loading_output():
        model, info = import_transformers().AutoModel.from_pretrained(
            directory,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
        if missing := sorted(name for name in info["missing_keys"] if not name.startswith("pooler.")):
            raise ValueError(f"its checkpoint lacks {len(missing)} tensors, such as {missing[0]}")
    return model


def get_normalization(channels: int) -> torch.Tensor:
    """ImageNet's mean and std as [2, channels, 1, 1]; averaged over RGB for other channel counts."""
    statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])
    return (statistics if channels == 3 else statistics.mean(1, True).repeat(1, channels))[..., None, None]


@contextmanager
def translate_errors(source: str, option: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a third-party checkpoint or the network can fail in any way
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(f"{option} {source} cannot be loaded: {reason}") from None


@contextmanager
def _suppress_loading_output() -> Iterator[None]:
    logging = import_transformers().logging
    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()
