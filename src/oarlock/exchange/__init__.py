"""Model files: Paddle's two formats, and ours for what they cannot hold.

    file <-> pir_json, program_desc <-> graph <-> importing, exporting <-> program

`mappings/` states what each of Paddle's ops means here, and how each of ours is written.
"""

from oarlock.exchange.exporting import outline
from oarlock.exchange.files import (
    files_of,
    model_files,
    model_paths,
    parse_model,
    read_model,
    write_files,
    write_model,
)
from oarlock.exchange.model import Model

__all__ = [
    "Model",
    "files_of",
    "model_files",
    "model_paths",
    "outline",
    "parse_model",
    "read_model",
    "write_files",
    "write_model",
]
