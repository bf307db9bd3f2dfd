"""Safetensors files with a versioned JSON header and a checksum, for models and checkpoints."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from triplegan.utils.errors import UserError
from triplegan.utils.files import write_bytes

FORMAT_VERSION = 1


def write_tensors(path: Path, kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    copies = {
        name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()
    }
    content = {"kind": kind, "format_version": FORMAT_VERSION, **header}
    # A single entry keeps the file deterministic: safetensors writes multiple entries in random order.
    metadata = {"triplegan": json.dumps({**content, "checksum": _compute_checksum(content, copies)})}
    write_bytes(path, safetensors.torch.save(copies, metadata))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("triplegan", "{}"))
            if not isinstance(header, dict) or header.get("kind") != kind:
                raise UserError(f"{path} is not a triplegan {kind}. Pass a run directory or its model file.")
            require_known_version(path, header.get("format_version"))
            # A tensor that stayed mapped would raise SIGBUS once the file is overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
        if header.pop("checksum", None) != _compute_checksum(header, tensors):
            raise SafetensorError("its checksum does not match")
    except (SafetensorError, json.JSONDecodeError, RecursionError, RuntimeError) as error:
        raise UserError(
            f"{path} is damaged, or is not a triplegan {kind} ({error}). Copy it again."
        ) from None
    del header["kind"], header["format_version"]
    return header, tensors


def require_known_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this release reads version {FORMAT_VERSION}. "
            "If a newer triplegan wrote it, upgrade."
        )


def _compute_checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def select_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors named `prefix/...`, without the prefix."""
    return {name[len(prefix) + 1 :]: tensors[name] for name in tensors if name.startswith(f"{prefix}/")}
