"""Runs a training script as one rank of a job, and leaves a digest of its last weights in FOLDER.

usage: python ranked.py FOLDER SCRIPT [ARGUMENT...]
"""

import hashlib
import runpy
import sys
from pathlib import Path


def _shared_models(paddle):
    """A list that gains each model that is wrapped for several processes."""
    models, wrap = [], paddle.DataParallel.__init__

    def noting_wrap(wrapper, *args, **kwargs):
        wrap(wrapper, *args, **kwargs)
        models.append(wrapper)

    paddle.DataParallel.__init__ = noting_wrap
    return models


def main():
    _, folder, *sys.argv = sys.argv
    sys.path[0] = str(Path(sys.argv[0]).parent)
    import paddle  # Only now: this folder's modules would hide others of their names.

    models = _shared_models(paddle)
    runpy.run_path(sys.argv[0], run_name="__main__")
    # Running statistics are each rank's own.
    trained = [x.numpy() for each in models for x in each.parameters() if not x.stop_gradient]
    if trained:
        digest = hashlib.sha256(b"".join(each.tobytes() for each in trained)).hexdigest()
        Path(folder, f"rank-{paddle.distributed.get_rank()}.sha256").write_text(digest)


if __name__ == "__main__":
    main()
