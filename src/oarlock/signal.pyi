# Written by tools/write_stubs.py from the op declarations. Run `make stubs`.

from oarlock.core.tensor import Tensor

__all__ = ["frame", "istft", "overlap_add", "stft"]

def frame(
    x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None
) -> Tensor: ...
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: int | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Tensor: ...
def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor: ...
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: str | None = None,
) -> Tensor: ...
