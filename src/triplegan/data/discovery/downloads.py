"""Downloading files once, verified, into the user's cache directory."""

import os
import shutil
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from triplegan.data.errors import wrap_parse_errors
from triplegan.utils.errors import UserError
from triplegan.utils.formatting import format_error

TIMEOUT_SECONDS = 30
RETRY_COUNT = 3
CHUNK_BYTES = 1 << 16

# name -> the base URL, and each file's published checksum
BENCHMARKS = {
    "mnist": (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": (
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "svhn": (
        "http://ufldl.stanford.edu/housenumbers/",
        {
            "train_32x32.mat": "md5:e26dedcc434d2e4c54c9b2d4a06d8373",
            "test_32x32.mat": "md5:eb5a983be6a315427106f1b164d9cef3",
        },
    ),
    "cifar10": (
        "https://www.cs.toronto.edu/~kriz/",
        {"cifar-10-python.tar.gz": "md5:c58f30108f718f92721af3b95e74349a"},
    ),
    "tiny-imagenet": (
        "http://cs231n.stanford.edu/",
        {"tiny-imagenet-200.zip": "md5:90528d7ca1a48142e341f4ef8d21d0de"},
    ),
}


def get_cache_directory() -> Path:
    if configured := os.environ.get("TRIPLEGAN_CACHE"):
        return Path(configured).expanduser()
    system_cache = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME")
    return Path(system_cache or Path.home() / ".cache") / "triplegan"


def download(url: str, checksum: str, directory: Path | None = None) -> Path:
    """The verified local copy of `url`. `checksum` is `algorithm:digest`, with the whole digest."""
    import pooch

    directory = directory or get_cache_directory()
    base_url, _, name = url.rpartition("/")
    cache = pooch.Pooch(directory, f"{base_url}/", {name: checksum}, retry_if_failed=RETRY_COUNT)
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=CHUNK_BYTES, timeout=TIMEOUT_SECONDS)
    try:
        # Concurrent processes download once. A filled cache may be read-only, so it is not locked.
        with nullcontext() if (directory / name).exists() else FileLock(directory / f".{name}.lock"):
            return Path(cache.fetch(name, downloader=downloader))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{url} could not be downloaded ({format_error(error)}). "
            f"Try again, or put a copy with the checksum {checksum} into {directory}."
        ) from error


def fetch_benchmark(name: str) -> Path:
    """The directory that contains a benchmark in its published layout."""
    base_url, checksums = BENCHMARKS[name]
    directory = get_cache_directory() / name
    unpacked = directory / "unpacked"
    if unpacked.is_dir():
        return unpacked
    try:
        paths = [download(base_url + file, checksum, directory) for file, checksum in checksums.items()]
    except UserError as error:
        raise UserError(f"{error} Required files: {', '.join(checksums)}, from {base_url}") from error
    if not paths[0].name.endswith((".zip", ".tar.gz")):
        return directory
    with wrap_parse_errors(paths[0], "an archive"), TemporaryDirectory(dir=directory) as staging_path:
        partial = Path(staging_path, "unpacked")
        shutil.unpack_archive(paths[0], partial)
        if not unpacked.exists():
            partial.rename(unpacked)
    return unpacked
