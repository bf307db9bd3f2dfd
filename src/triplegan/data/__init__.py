"""Image and label input and output. NumPy only: nothing here imports torch.

`inputs` resolves DATA to undecoded `sources` through `discovery` and `tables`. `pixels` converts those to one
`ImageFormat` through `decoders`. `loading` builds a `Dataset` from them, and `streaming` yields batches.

Where to add:
- an image file format: a module in `decoders`, with its suffix and signature in `decoders.dispatch`
- a directory layout: `discovery.layouts`; a benchmark's layout: `discovery.benchmarks`
- an array container, like .npz: a module in `discovery`, called from `inputs` and `streaming`
- a label table format: a module in `tables`, called from `tables.files`
"""

from triplegan.data.dataset import Dataset, Split, format_data_summary, hash_images
from triplegan.data.discovery.downloads import BENCHMARKS, download, get_cache_directory
from triplegan.data.format import ImageFormat
from triplegan.data.inputs import DEMO
from triplegan.data.labels import MAX_CLASSES, UNLABELED, get_class_name
from triplegan.data.loading import load_arrays, load_dataset
from triplegan.data.options import DataOptions
from triplegan.data.outputs import create_png_info, write_samples
from triplegan.data.pixels.statistics import parse_size
from triplegan.data.sources import SkippedFile
from triplegan.data.streaming import Batch, stream_batches
from triplegan.data.tables.files import write_table

__all__ = [
    "BENCHMARKS",
    "DEMO",
    "MAX_CLASSES",
    "UNLABELED",
    "Batch",
    "DataOptions",
    "Dataset",
    "ImageFormat",
    "SkippedFile",
    "Split",
    "create_png_info",
    "download",
    "format_data_summary",
    "get_cache_directory",
    "get_class_name",
    "hash_images",
    "load_arrays",
    "load_dataset",
    "parse_size",
    "stream_batches",
    "write_samples",
    "write_table",
]
