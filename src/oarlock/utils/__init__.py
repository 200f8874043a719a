"""`paddle.utils`: nests, DLPack, downloads, generated names, and checks of the installation."""

from oarlock.utils import dlpack, download, layers_utils, unique_name
from oarlock.utils.layers_utils import (
    assert_same_structure,
    convert_to_list,
    flatten,
    is_sequence,
    map_structure,
    pack_sequence_as,
)
from oarlock.utils.requirements import deprecated, require_version, run_check, try_import

__all__ = [
    "assert_same_structure",
    "convert_to_list",
    "deprecated",
    "dlpack",
    "download",
    "flatten",
    "is_sequence",
    "layers_utils",
    "map_structure",
    "pack_sequence_as",
    "require_version",
    "run_check",
    "try_import",
    "unique_name",
]
