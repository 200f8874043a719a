# Written by tools/write_stubs.py from the op declarations. Run `make stubs`.

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, Axis, Device, DTypeLike, Number, PlaceLike, Scalar, ShapeLike

def BFloat16Tensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def BoolTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def ByteTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def CharTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def DoubleTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def FloatTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def HalfTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def IntTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def LongTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def ShortTensor(*args: Any, device: PlaceLike | None = None) -> Tensor: ...
def _clear_data(x: Tensor) -> None: ...
def _copy_to(x: Tensor, place: PlaceLike, blocking: bool = True) -> Tensor: ...
def _grad_ivar(x: Tensor) -> Tensor | None: ...
def _is_initialized(x: Tensor) -> bool: ...
def _is_shared_buffer_with(x: Tensor, other: Tensor) -> bool: ...
def _md5sum(x: Tensor) -> str: ...
def _numel(x: Tensor) -> int: ...
def _share_buffer_to(x: Tensor, other: Tensor) -> None: ...
def _slice(x: Tensor, begin_idx: int, end_idx: int) -> Tensor: ...
def _to(
    x: Tensor, device: PlaceLike | None = None, dtype: Any = None, blocking: bool | None = None
) -> Tensor: ...
def _use_gpudnn(x: Tensor, use_gpudnn: bool = True) -> Tensor: ...
def abs(x: Tensor, name: str | None = None) -> Tensor: ...
def abs_(x: Tensor, name: str | None = None) -> Tensor: ...
def acos(x: Tensor, name: str | None = None) -> Tensor: ...
def acos_(x: Tensor, name: str | None = None) -> Tensor: ...
def acosh(x: Tensor, name: str | None = None) -> Tensor: ...
def acosh_(x: Tensor, name: str | None = None) -> Tensor: ...
def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def add(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def add_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor: ...
def addmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor: ...
def addmm_(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor: ...
def affine_grid(
    theta: Tensor, out_shape: ShapeLike, align_corners: bool, name: str | None = None
) -> Tensor: ...
def all(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor: ...
def all_gather(x: Tensor, receipt: Tensor, group: int, name: str | None = None) -> Tensor: ...
def all_reduce_(
    x: Tensor, receipt: Tensor, reduction: str, group: int, name: str | None = None
) -> None: ...
def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor: ...
def amax(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor: ...
def amin(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor: ...
def angle(x: Tensor, name: str | None = None) -> Tensor: ...
def any(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor: ...
def any_non_finite(vectors: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def appended(flat: Tensor, x: Tensor, name: str | None = None) -> Tensor: ...
def apply(x: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor: ...
def apply_(x: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor: ...
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def area_interp(
    x: Tensor,
    size: Any,
    scale: Any,
    align_corners: bool,
    align_mode: int,
    recompute_scale: bool,
    antialias: bool,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def argmax(
    x: Tensor,
    axis: Axis = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor: ...
def argmin(
    x: Tensor,
    axis: Axis = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor: ...
def argsort(
    x: Tensor,
    axis: Axis = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor: ...
def argwhere(input: Tensor) -> Tensor: ...
def array_length(array: list[Tensor]) -> int: ...
def array_read(array: list[Tensor], i: Tensor | int) -> Tensor: ...
def array_write(x: Tensor, i: Tensor | int, array: list[Tensor] | None = None) -> list[Tensor]: ...
def as_complex(x: Tensor, name: str | None = None) -> Tensor: ...
def as_real(x: Tensor, name: str | None = None) -> Tensor: ...
def as_strided(
    x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0, name: str | None = None
) -> Tensor: ...
def as_tensor(
    data: Any, dtype: DTypeLike | None = None, device: PlaceLike | None = None
) -> Tensor: ...
def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
    copy: bool | None = None,
) -> Tensor: ...
def asin(x: Tensor, name: str | None = None) -> Tensor: ...
def asin_(x: Tensor, name: str | None = None) -> Tensor: ...
def asinh(x: Tensor, name: str | None = None) -> Tensor: ...
def asinh_(x: Tensor, name: str | None = None) -> Tensor: ...
def assign(x: Any, output: Tensor | None = None) -> Tensor: ...
def assign_out_(x: Tensor, source: Tensor, name: str | None = None) -> Tensor: ...
def astype(x: Tensor, dtype: DTypeLike) -> Tensor: ...
def atan(x: Tensor, name: str | None = None) -> Tensor: ...
def atan2(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def atan_(x: Tensor, name: str | None = None) -> Tensor: ...
def atanh(x: Tensor, name: str | None = None) -> Tensor: ...
def atanh_(x: Tensor, name: str | None = None) -> Tensor: ...
def atleast_1d(*inputs: Any, name: str | None = None) -> Any: ...
def atleast_2d(*inputs: Any, name: str | None = None) -> Any: ...
def atleast_3d(*inputs: Any, name: str | None = None) -> Any: ...
def attend_keeping(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: float,
    kept: Tensor | None,
    name: str | None = None,
) -> Tensor: ...
def average_gradients_(
    grads: Sequence[Tensor | None],
    receipt: Tensor,
    reducer: int,
    group: int,
    name: str | None = None,
) -> None: ...
def baddbmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor: ...
def baddbmm_(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor: ...
def bartlett_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor: ...
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor: ...
def bernoulli(x: Tensor, p: float | None = None, name: str | None = None) -> Tensor: ...
def bernoulli_(x: Tensor, p: float | Tensor = 0.5, name: str | None = None) -> Tensor: ...
def bicubic_interp(
    x: Tensor,
    size: Any,
    scale: Any,
    align_corners: bool,
    align_mode: int,
    recompute_scale: bool,
    antialias: bool,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def bilinear_interp(
    x: Tensor,
    size: Any,
    scale: Any,
    align_corners: bool,
    align_mode: int,
    recompute_scale: bool,
    antialias: bool,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: Number = 0, name: str | None = None
) -> Tensor: ...
def binomial(count: Tensor, prob: Tensor, name: str | None = None) -> Tensor: ...
def bitwise_and(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def bitwise_and_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def bitwise_invert(x: Tensor, name: str | None = None) -> Tensor: ...
def bitwise_invert_(x: Tensor, name: str | None = None) -> Tensor: ...
def bitwise_left_shift(
    x: Tensor, y: Tensor | Scalar, is_arithmetic: bool = True, name: str | None = None
) -> Tensor: ...
def bitwise_left_shift_(
    x: Tensor, y: Tensor | Scalar, is_arithmetic: bool = True, name: str | None = None
) -> Tensor: ...
def bitwise_not(x: Tensor, name: str | None = None) -> Tensor: ...
def bitwise_not_(x: Tensor, name: str | None = None) -> Tensor: ...
def bitwise_or(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def bitwise_or_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def bitwise_right_shift(
    x: Tensor, y: Tensor | Scalar, is_arithmetic: bool = True, name: str | None = None
) -> Tensor: ...
def bitwise_right_shift_(
    x: Tensor, y: Tensor | Scalar, is_arithmetic: bool = True, name: str | None = None
) -> Tensor: ...
def bitwise_xor(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def bitwise_xor_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def blackman_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor: ...
def block_diag(inputs: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
    name: str | None = None,
) -> Tensor: ...
def broadcast_(
    tensors: Sequence[Tensor], receipt: Tensor, source: int, group: int, name: str | None = None
) -> None: ...
def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]: ...
def broadcast_shapes(*shapes: Sequence[int]) -> list[int]: ...
def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]: ...
def broadcast_to(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor: ...
def bucketize(
    x: Tensor,
    sorted_sequence: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Tensor: ...
def cartesian_prod(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def cast(x: Tensor, dtype: DTypeLike, name: str | None = None) -> Tensor: ...
def cast_(x: Tensor, dtype: DTypeLike) -> Tensor: ...
def cat(x: Sequence[Tensor], axis: Axis = 0, name: str | None = None) -> Tensor: ...
def cauchy_(x: Tensor, loc: float = 0, scale: float = 1, name: str | None = None) -> Tensor: ...
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor: ...
def ceil(x: Tensor, name: str | None = None) -> Tensor: ...
def ceil_(x: Tensor, name: str | None = None) -> Tensor: ...
def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor: ...
def channel_shuffle(
    x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor: ...
def check_gradient(
    x: Tensor, op_type: str, var_name: str, whereabouts: str, name: str | None = None
) -> Tensor: ...
def check_numerics(
    x: Tensor,
    op_type: str,
    var_name: str,
    debug_mode: int,
    whereabouts: str,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor: ...
def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor: ...
def cholesky_solve(
    x: Tensor, y: Tensor, upper: bool = False, name: str | None = None
) -> Tensor: ...
def choose(
    condition: Tensor, x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None
) -> Tensor: ...
def chunk(x: Tensor, chunks: int, axis: int = 0, name: str | None = None) -> list[Tensor]: ...
def clamp(
    x: Tensor,
    min: float | Tensor | None = None,
    max: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def clamp_(
    x: Tensor,
    min: float | Tensor | None = None,
    max: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def clamp_gradient(x: Tensor, lowest: float, highest: float, name: str | None = None) -> Tensor: ...
def class_center_sample(
    label: Tensor, num_classes: int, num_samples: int, name: str | None = None
) -> tuple[Tensor, Tensor]: ...
def clip(
    x: Tensor,
    min: float | Tensor | None = None,
    max: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def clip_(
    x: Tensor,
    min: float | Tensor | None = None,
    max: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def clip_factors(
    norms: Tensor,
    limit: float,
    is_clipped: Sequence[bool],
    together: bool,
    passes_nan: bool = False,
    name: str | None = None,
) -> Tensor: ...
def clone(x: Tensor, name: str | None = None) -> Tensor: ...
def col2im(
    x: Tensor,
    size: ShapeLike,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    name: str | None = None,
) -> Tensor: ...
def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def combinations(
    x: Tensor, r: int = 2, with_replacement: bool = False, name: str | None = None
) -> Tensor: ...
def complex(real: Tensor, imag: Tensor, name: str | None = None) -> Tensor: ...
def concat(x: Sequence[Tensor], axis: Axis = 0, name: str | None = None) -> Tensor: ...
def concatenate(x: Sequence[Tensor], axis: Axis = 0, name: str | None = None) -> Tensor: ...
def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor: ...
def conj(x: Tensor, name: str | None = None) -> Tensor: ...
def contiguous(x: Tensor, name: str | None = None) -> Tensor: ...
def conv2d(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
    output_padding: Any,
    output_size: Any,
    name: str | None = None,
) -> Tensor: ...
def conv3d(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
    output_padding: Any,
    output_size: Any,
    name: str | None = None,
) -> Tensor: ...
def copy_(
    x: Tensor, other: Tensor, blocking: bool = True, non_blocking: bool = False
) -> Tensor: ...
def copysign(x: Tensor, y: Tensor | float, name: str | None = None) -> Tensor: ...
def copysign_(x: Tensor, y: Tensor | float, name: str | None = None) -> Tensor: ...
def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor: ...
def corrected_var(
    x: Tensor, axis: Axes, correction: float, keepdim: bool, name: str | None = None
) -> Tensor: ...
def cos(x: Tensor, name: str | None = None) -> Tensor: ...
def cos_(x: Tensor, name: str | None = None) -> Tensor: ...
def cosh(x: Tensor, name: str | None = None) -> Tensor: ...
def cosh_(x: Tensor, name: str | None = None) -> Tensor: ...
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def cosine_similarity(
    x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-08, name: str | None = None
) -> Tensor: ...
def count_nonzero(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor: ...
def counts_and_edges(
    x: Tensor,
    bins: Any,
    ranges: Any,
    density: bool,
    weights: Tensor | None,
    name: str | None = None,
) -> list[Tensor]: ...
def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def cpu(x: Tensor) -> Tensor: ...
def create_array(
    dtype: DTypeLike, initialized_list: Sequence[Tensor] | None = None
) -> list[Tensor]: ...
def crop(
    x: Tensor,
    shape: ShapeLike | None = None,
    offsets: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor: ...
def cross_entropy_with_softmax(
    logits: Tensor,
    label: Tensor,
    use_softmax: bool,
    ignore_index: int,
    smoothing: float,
    mean: bool,
    out_dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def csr_mask(offsets: Tensor, columns: Tensor, name: str | None = None) -> Tensor: ...
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
    name: str | None = None,
) -> Tensor: ...
def cuda(x: Tensor, device_id: int | None = None, blocking: bool = True) -> Tensor: ...
def cummax(
    x: Tensor, axis: Axis = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]: ...
def cummin(
    x: Tensor, axis: Axis = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]: ...
def cumprod(
    x: Tensor, dim: Axis = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def cumprod_(
    x: Tensor, dim: Axis = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def cumsum(
    x: Tensor, axis: Axis = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def cumsum_(
    x: Tensor, axis: Axis = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def cumulative_trapezoid(
    y: Tensor,
    x: Tensor | None = None,
    dx: float | Tensor | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Tensor: ...
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    deformable_groups: int,
    groups: int,
    name: str | None = None,
) -> Tensor: ...
def deg2rad(x: Tensor, name: str | None = None) -> Tensor: ...
def depthwise_conv2d(
    x: Tensor,
    weight: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def det(x: Tensor, name: str | None = None) -> Tensor: ...
def detach(x: Tensor, name: str | None = None) -> Tensor: ...
def detach_(x: Tensor) -> Tensor: ...
def diag(
    x: Tensor, offset: int = 0, padding_value: float = 0, name: str | None = None
) -> Tensor: ...
def diag_embed(
    input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1, name: str | None = None
) -> Tensor: ...
def diagflat(x: Tensor, offset: int = 0, name: str | None = None) -> Tensor: ...
def diagonal(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor: ...
def diagonal_scatter(
    x: Tensor, y: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor: ...
def dice_loss(
    input: Tensor, label: Tensor, epsilon: float = 1e-05, name: str | None = None
) -> Tensor: ...
def diff(
    x: Tensor,
    n: int = 1,
    axis: Axis = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def digamma(x: Tensor, name: str | None = None) -> Tensor: ...
def digamma_(x: Tensor, name: str | None = None) -> Tensor: ...
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor: ...
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
    name: str | None = None,
) -> list[Tensor]: ...
def div(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def div_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def divide(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def divide_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def draw_integers(
    shape: ShapeLike, low: int, high: int, dtype: DTypeLike, place: Device, name: str | None = None
) -> Tensor: ...
def draw_kept(shape: ShapeLike, p: float, place: Device, name: str | None = None) -> Tensor: ...
def draw_normal(
    shape: ShapeLike,
    mean: float,
    std: float,
    dtype: DTypeLike,
    place: Device,
    name: str | None = None,
) -> Tensor: ...
def draw_permutation(
    n: int, dtype: DTypeLike, place: Device, name: str | None = None
) -> Tensor: ...
def draw_uniform(
    shape: ShapeLike,
    min: Any,
    max: Any,
    seed: int,
    dtype: DTypeLike,
    place: Device,
    name: str | None = None,
) -> Tensor: ...
def dropout(
    x: Tensor,
    p: float,
    axes: Sequence[int] | None = None,
    upscale: bool = True,
    name: str | None = None,
) -> Tensor: ...
def dsplit(
    x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None
) -> list[Tensor]: ...
def dstack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def eig(x: Tensor, name: str | None = None) -> Any: ...
def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Any: ...
def eigvals(x: Tensor, name: str | None = None) -> Tensor: ...
def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor: ...
def einsum(equation: str, *operands: Tensor) -> Tensor: ...
def einsum_of(operands: Sequence[Tensor], equation: str, name: str | None = None) -> Tensor: ...
def element_indices(x: Tensor, name: str | None = None) -> Tensor: ...
def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor: ...
def elu_(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor: ...
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None,
    sparse: bool,
    scale_grad_by_freq: bool,
    out_dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def embedding_renorm_(
    weight: Tensor, x: Tensor, max_norm: float, norm_type: float, name: str | None = None
) -> Tensor: ...
def empty(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def empty_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def eq(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def equal(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def equal_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def erf(x: Tensor, name: str | None = None) -> Tensor: ...
def erf_(x: Tensor, name: str | None = None) -> Tensor: ...
def erfinv(x: Tensor, name: str | None = None) -> Tensor: ...
def erfinv_(x: Tensor, name: str | None = None) -> Tensor: ...
def exp(x: Tensor, name: str | None = None) -> Tensor: ...
def exp_(x: Tensor, name: str | None = None) -> Tensor: ...
def expand(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor: ...
def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def expanded(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor: ...
def expm1(x: Tensor, name: str | None = None) -> Tensor: ...
def expm1_(x: Tensor, name: str | None = None) -> Tensor: ...
def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor: ...
def eye(
    num_rows: Any,
    num_columns: Any = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def fft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor: ...
def fft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def fftfreq(
    n: int,
    d: float = 1.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def fftn(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def fftshift(x: Tensor, axes: Axes = None, name: str | None = None) -> Tensor: ...
def fill_(x: Tensor, value: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def fill_constant(
    shape: ShapeLike,
    dtype: DTypeLike,
    value: Any,
    force_cpu: bool = False,
    *,
    place: PlaceLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def fill_diagonal_(
    x: Tensor, value: Scalar, offset: int = 0, wrap: bool = False, name: str | None = None
) -> Tensor: ...
def fill_diagonal_tensor(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor: ...
def fill_diagonal_tensor_(
    x: Tensor, y: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, name: str | None = None
) -> Tensor: ...
def filled(
    shape: ShapeLike,
    value: Tensor | Scalar,
    dtype: DTypeLike,
    place: Device,
    name: str | None = None,
) -> Tensor: ...
def filled_like(
    x: Tensor, value: Tensor | Scalar, dtype: DTypeLike, place: Device, name: str | None = None
) -> Tensor: ...
def finfo(dtype: DTypeLike) -> Any: ...
def flash_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: float = 0.0,
    name: str | None = None,
) -> Tensor: ...
def flash_attn_with_dropout(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: float = 0.0,
    name: str | None = None,
) -> Tensor: ...
def flat_norm(
    x: Tensor, p: float, axis: Axes, keepdim: bool, name: str | None = None
) -> Tensor: ...
def flatten(
    x: Tensor, start_axis: Axis = 0, stop_axis: Axis = -1, name: str | None = None
) -> Tensor: ...
def flatten_(
    x: Tensor, start_axis: Axis = 0, stop_axis: Axis = -1, name: str | None = None
) -> Tensor: ...
def flip(x: Tensor, axis: Axes, name: str | None = None) -> Tensor: ...
def floor(x: Tensor, name: str | None = None) -> Tensor: ...
def floor_(x: Tensor, name: str | None = None) -> Tensor: ...
def floor_divide(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def floor_divide_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def floor_mod(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def floor_mod_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def fmax(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def fmin(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def fourier_transform(
    x: Tensor,
    kind: str,
    sizes: Sequence[int] | None,
    axes: Sequence[int] | None,
    norm: str,
    name: str | None = None,
) -> Tensor: ...
def frac(x: Tensor, name: str | None = None) -> Tensor: ...
def frac_(x: Tensor, name: str | None = None) -> Tensor: ...
def fractional_max_pool(
    x: Tensor,
    u: Tensor,
    sizes: Sequence[int | None],
    window: Sequence[int | None],
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def frame(
    x: Tensor, frame_length: int, hop_length: int, axis: int = -1, name: str | None = None
) -> Tensor: ...
def frexp(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]: ...
def from_numpy(ndarray: Any) -> Tensor: ...
def full(
    shape: ShapeLike,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def full_like(
    x: Tensor,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def fused_attention(
    x: Tensor,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    qkv_weight: Tensor,
    qkv_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    attn_mask: Tensor | None,
    cache_kv: Tensor | None,
    num_heads: int,
    pre_layer_norm: bool,
    epsilon: float,
    add_residual: bool,
    attn_dropout_rate: float,
    dropout_rate: float,
    upscale: bool,
    training: bool,
    name: str | None = None,
) -> list[Tensor]: ...
def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    epsilon: float,
    dropout_rate: float,
    upscale: bool,
    training: bool,
    name: str | None = None,
) -> Tensor: ...
def fused_dropout_add(
    x: Tensor, y: Tensor, p: float, upscale: bool, training: bool, name: str | None = None
) -> Tensor: ...
def fused_feedforward(
    x: Tensor,
    ln_scale: Tensor | None,
    ln_bias: Tensor | None,
    linear1_weight: Tensor,
    linear1_bias: Tensor | None,
    linear2_weight: Tensor,
    linear2_bias: Tensor | None,
    activation: str,
    pre_layer_norm: bool,
    epsilon: float,
    add_residual: bool,
    dropout1_rate: float,
    dropout2_rate: float,
    upscale: bool,
    training: bool,
    name: str | None = None,
) -> Tensor: ...
def fused_gemm_epilogue(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None,
    trans_x: bool,
    trans_y: bool,
    activation: str,
    name: str | None = None,
) -> Tensor: ...
def fused_layer_norm(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    residual_alpha: float,
    epsilon: float,
    begin_norm_axis: int,
    name: str | None = None,
) -> list[Tensor]: ...
def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    epsilon: float,
    begin_norm_axis: int,
    name: str | None = None,
) -> list[Tensor]: ...
def fused_rotary_position_embedding(
    tensors: Sequence[Tensor],
    sin: Tensor | None,
    cos: Tensor | None,
    position_ids: Tensor | None,
    pairs_are_adjacent: bool,
    time_major: bool,
    base: float,
    name: str | None = None,
) -> list[Tensor]: ...
def gammainc(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammainc_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammaincc(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammaincc_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammaln(x: Tensor, name: str | None = None) -> Tensor: ...
def gammaln_(x: Tensor, name: str | None = None) -> Tensor: ...
def gather(x: Tensor, index: Any, axis: Any = None, name: str | None = None) -> Tensor: ...
def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor: ...
def gather_tree(ids: Tensor, parents: Tensor, name: str | None = None) -> Tensor: ...
def gaussian(
    shape: ShapeLike,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-06,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def gcd(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gcd_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def ge(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor: ...
def gelu_backward(grad: Tensor, x: Tensor, approximate: str, name: str | None = None) -> Tensor: ...
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
    name: str | None = None,
) -> list[Tensor]: ...
def geometric_(x: Tensor, probs: float | Tensor, name: str | None = None) -> Tensor: ...
def ger(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def get_device(x: Tensor) -> int: ...
def get_strides(x: Tensor) -> list[int]: ...
def get_tensor_from_selected_rows(x: Tensor, name: str | None = None) -> Tensor: ...
def glu(x: Tensor, axis: Axis = -1, name: str | None = None) -> Tensor: ...
def greater(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_equal(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_equal_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_than(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_than_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor: ...
def grids(inputs: Sequence[Tensor], indexing: str, name: str | None = None) -> list[Tensor]: ...
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor: ...
def gt(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gumbel_softmax(
    x: Tensor,
    temperature: float = 1.0,
    hard: bool = False,
    axis: Axis = -1,
    name: str | None = None,
) -> Tensor: ...
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor: ...
def hann_window(
    window_length: int,
    periodic: bool = True,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor: ...
def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor: ...
def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor: ...
def hardswish(x: Tensor, name: str | None = None) -> Tensor: ...
def hardswish_backward(grad: Tensor, x: Tensor, name: str | None = None) -> Tensor: ...
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor: ...
def hardtanh_(
    x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None
) -> Tensor: ...
def heaviside(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def hfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor: ...
def hfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def hfftn(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def hinge_embedding_loss(
    input: Tensor,
    label: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor: ...
def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: str | None = None
) -> Tensor: ...
def histogramdd(
    x: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]: ...
def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor: ...
def hsplit(
    x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None
) -> list[Tensor]: ...
def hstack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def hypot(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def hypot_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def i0(x: Tensor, name: str | None = None) -> Tensor: ...
def i0_(x: Tensor, name: str | None = None) -> Tensor: ...
def i0e(x: Tensor, name: str | None = None) -> Tensor: ...
def i1(x: Tensor, name: str | None = None) -> Tensor: ...
def i1e(x: Tensor, name: str | None = None) -> Tensor: ...
def ifft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor: ...
def ifft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def ifftn(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def ifftshift(x: Tensor, axes: Axes = None, name: str | None = None) -> Tensor: ...
def ihfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor: ...
def ihfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def ihfftn(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def iinfo(dtype: DTypeLike) -> Any: ...
def im2col(
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    name: str | None = None,
) -> Tensor: ...
def imag(x: Tensor, name: str | None = None) -> Tensor: ...
def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor: ...
def index_add(
    x: Tensor, index: Tensor, axis: Axis, value: Tensor, name: str | None = None
) -> Tensor: ...
def index_add_(
    x: Tensor, index: Tensor, axis: Axis, value: Tensor, name: str | None = None
) -> Tensor: ...
def index_fill(
    x: Tensor, index: Tensor, axis: Axis, value: Tensor | Scalar, name: str | None = None
) -> Tensor: ...
def index_fill_(
    x: Tensor, index: Tensor, axis: Axis, value: Tensor | Scalar, name: str | None = None
) -> Tensor: ...
def index_put(
    x: Tensor,
    indices: Sequence[Tensor],
    value: Tensor,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor: ...
def index_put_(
    x: Tensor,
    indices: Sequence[Tensor],
    value: Tensor,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor: ...
def index_sample(x: Tensor, index: Tensor) -> Tensor: ...
def index_select(x: Tensor, index: Tensor, axis: Axis = 0, name: str | None = None) -> Tensor: ...
def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def instance_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor: ...
def inv(x: Tensor, name: str | None = None) -> Tensor: ...
def inverse(x: Tensor, name: str | None = None) -> Tensor: ...
def irfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor: ...
def irfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def irfftn(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def is_complex(x: Tensor) -> bool: ...
def is_dist(x: Tensor) -> bool: ...
def is_empty(x: Tensor, name: str | None = None) -> Tensor: ...
def is_floating_point(x: Tensor) -> bool: ...
def is_integer(x: Tensor) -> bool: ...
def is_same_shape(x: Tensor, y: Tensor) -> bool: ...
def is_sparse(x: Tensor) -> bool: ...
def is_sparse_coo(x: Tensor) -> bool: ...
def is_sparse_csr(x: Tensor) -> bool: ...
def is_tensor(x: Any) -> bool: ...
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor: ...
def isfinite(x: Tensor, name: str | None = None) -> Tensor: ...
def isin(
    x: Tensor,
    test_x: Tensor,
    assume_unique: bool = False,
    invert: bool = False,
    name: str | None = None,
) -> Tensor: ...
def isinf(x: Tensor, name: str | None = None) -> Tensor: ...
def isnan(x: Tensor, name: str | None = None) -> Tensor: ...
def isneginf(x: Tensor, name: str | None = None) -> Tensor: ...
def isposinf(x: Tensor, name: str | None = None) -> Tensor: ...
def isreal(x: Tensor, name: str | None = None) -> Tensor: ...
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
def joint_norm(tensors: Sequence[Tensor], order: float, name: str | None = None) -> Tensor: ...
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor: ...
def keep(x: Tensor, kept: Tensor, p: float, upscale: bool, name: str | None = None) -> Tensor: ...
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor: ...
def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def kthvalue(
    x: Tensor, k: int, axis: Axis = None, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]: ...
def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor: ...
def l2_norms(tensors: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Tensor: ...
def lcm(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def lcm_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def ldexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def ldexp_(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def le(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor: ...
def leaky_relu_(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor: ...
def lerp(x: Tensor, y: Tensor, weight: Tensor | float, name: str | None = None) -> Tensor: ...
def lerp_(x: Tensor, y: Tensor, weight: Tensor | float, name: str | None = None) -> Tensor: ...
def less(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def less_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def less_equal(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def less_equal_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def less_than(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def less_than_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def lgamma(x: Tensor, name: str | None = None) -> Tensor: ...
def lgamma_(x: Tensor, name: str | None = None) -> Tensor: ...
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor: ...
def linear_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    wanted: Sequence[str],
    is_transposed: bool = False,
    name: str | None = None,
) -> list[Tensor]: ...
def linear_cross_entropy(
    seed: Tensor,
    wanted: Sequence[str],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    is_transposed: bool,
    label: Tensor,
    use_softmax: bool,
    ignore_index: int,
    smoothing: float,
    mean: bool,
    out_dtype: DTypeLike | None,
    name: str | None = None,
) -> list[Tensor]: ...
def linear_interp(
    x: Tensor,
    size: Any,
    scale: Any,
    align_corners: bool,
    align_mode: int,
    recompute_scale: bool,
    antialias: bool,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def linspace(
    start: Any,
    stop: Any,
    num: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def log(x: Tensor, name: str | None = None) -> Tensor: ...
def log10(x: Tensor, name: str | None = None) -> Tensor: ...
def log10_(x: Tensor, name: str | None = None) -> Tensor: ...
def log1p(x: Tensor, name: str | None = None) -> Tensor: ...
def log1p_(x: Tensor, name: str | None = None) -> Tensor: ...
def log2(x: Tensor, name: str | None = None) -> Tensor: ...
def log2_(x: Tensor, name: str | None = None) -> Tensor: ...
def log_(x: Tensor, name: str | None = None) -> Tensor: ...
def log_loss(
    input: Tensor, label: Tensor, epsilon: float = 0.0001, name: str | None = None
) -> Tensor: ...
def log_normal(
    mean: float | Tensor = 1.0,
    std: float | Tensor = 2.0,
    shape: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def log_normal_(
    x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None
) -> Tensor: ...
def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor: ...
def log_softmax(
    x: Tensor, axis: Axis = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def logaddexp(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def logcumsumexp(
    x: Tensor, axis: Axis = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def logical_and(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def logical_and_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def logical_not(x: Tensor, name: str | None = None) -> Tensor: ...
def logical_not_(x: Tensor, name: str | None = None) -> Tensor: ...
def logical_or(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def logical_or_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def logical_xor(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def logical_xor_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor: ...
def logit_(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor: ...
def logsigmoid(x: Tensor, name: str | None = None) -> Tensor: ...
def logspace(
    start: Any,
    stop: Any,
    num: Any,
    base: Any = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def logsumexp(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor: ...
def lp_pool2d(
    x: Tensor,
    norm_type: float,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    ceil_mode: bool,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def lstsq(
    x: Tensor,
    y: Tensor,
    rcond: float | None = None,
    driver: str | None = None,
    name: str | None = None,
) -> Any: ...
def lt(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None) -> Any: ...
def lu_factors(x: Tensor, y: Tensor, name: str | None = None) -> Any: ...
def lu_solve(
    b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None
) -> Tensor: ...
def lu_unpack(
    x: Tensor,
    y: Tensor,
    unpack_ludata: bool = True,
    unpack_pivots: bool = True,
    name: str | None = None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]: ...
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def masked_fill(
    x: Tensor, mask: Tensor, value: Tensor | Scalar, name: str | None = None
) -> Tensor: ...
def masked_fill_(
    x: Tensor, mask: Tensor, value: Tensor | Scalar, name: str | None = None
) -> Tensor: ...
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor: ...
def masked_scatter_(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor: ...
def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor: ...
def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor: ...
def matrix_exp(x: Tensor, name: str | None = None) -> Tensor: ...
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    name: str | None = None,
) -> list[Tensor]: ...
def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor: ...
def matrix_rank(
    x: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor: ...
def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor: ...
def max(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor: ...
def max_pool2d_with_index(
    x: Tensor,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any = 0,
    ceil_mode: bool = False,
    channels_last: bool = False,
    adaptive: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def max_pool3d_with_index(
    x: Tensor,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any = 0,
    ceil_mode: bool = False,
    channels_last: bool = False,
    adaptive: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def maximum(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor: ...
def mean(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor: ...
def mean_by_weight(x: Tensor, weight: Tensor, name: str | None = None) -> Tensor: ...
def median(
    x: Tensor, axis: Axis = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]: ...
def memcpy(x: Tensor, place: str, name: str | None = None) -> Tensor: ...
def merge_selected_rows(x: Tensor, name: str | None = None) -> Tensor: ...
def meshgrid(*args: Any, indexing: str = "ij", name: str | None = None) -> list[Tensor]: ...
def min(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor: ...
def minimum(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def mish(x: Tensor, name: str | None = None) -> Tensor: ...
def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor: ...
def mod(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def mod_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def mode(
    x: Tensor, axis: Axis = -1, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]: ...
def moveaxis(
    x: Tensor,
    source: int | Sequence[int],
    destination: int | Sequence[int],
    name: str | None = None,
) -> Tensor: ...
def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor: ...
def msort(input: Tensor) -> Tensor: ...
def mul(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def mul_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def multi_label_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor: ...
def multi_label_soft_margin_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    normalized: bool = True,
    background_label: int = 0,
    name: str | None = None,
) -> Tensor: ...
def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
    name: str | None = None,
) -> list[Tensor]: ...
def multigammaln(x: Tensor, p: int, name: str | None = None) -> Tensor: ...
def multigammaln_(x: Tensor, p: int, name: str | None = None) -> Tensor: ...
def multinomial(
    x: Tensor, num_samples: int = 1, replacement: bool = False, name: str | None = None
) -> Tensor: ...
def multiplex(inputs: Sequence[Tensor], index: Tensor, name: str | None = None) -> Tensor: ...
def multiply(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def multiply_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor: ...
def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: str | None = None,
) -> Tensor: ...
def nan_to_num_(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: str | None = None,
) -> Tensor: ...
def nanmean(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor: ...
def nanmedian(
    x: Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Any: ...
def nanquantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
) -> Tensor: ...
def nansum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def narrow(
    input: Tensor, dim: Axis, start: Number, length: Number, name: str | None = None
) -> Tensor: ...
def ne(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def nearest_interp(
    x: Tensor,
    size: Any,
    scale: Any,
    align_corners: bool,
    align_mode: int,
    recompute_scale: bool,
    antialias: bool,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def neg(x: Tensor, name: str | None = None) -> Tensor: ...
def neg_(x: Tensor, name: str | None = None) -> Tensor: ...
def negative(x: Tensor, name: str | None = None) -> Tensor: ...
def new_empty(
    x: Tensor,
    size: ShapeLike,
    *sizes: int,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor: ...
def new_full(
    x: Tensor,
    size: ShapeLike,
    fill_value: Any,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor: ...
def new_ones(
    x: Tensor,
    size: ShapeLike,
    *sizes: int,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor: ...
def new_zeros(
    x: Tensor,
    size: ShapeLike,
    *sizes: int,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor: ...
def nextafter(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def nms(
    boxes: Tensor, threshold: float, groups: Tensor | None, name: str | None = None
) -> Tensor: ...
def nonzero(x: Tensor, as_tuple: bool = False, name: str | None = None) -> Any: ...
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor: ...
def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: str | None = None
) -> Tensor: ...
def not_equal(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def not_equal_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def npair_loss(
    anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002, name: str | None = None
) -> Tensor: ...
def numel(x: Tensor, name: str | None = None) -> Tensor: ...
def one_hot(x: Tensor, num_classes: int, name: str | None = None) -> Tensor: ...
def ones(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def ones_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def optimizer_step_(
    rule: str,
    weights: Sequence[Tensor],
    grads: Sequence[Tensor],
    masters: Sequence[Tensor | None],
    slots: Sequence[Sequence[Tensor]],
    counters: Sequence[Sequence[Tensor]],
    settings: Sequence[Sequence[float]],
    formats: Sequence[Sequence[str]],
    scales: Sequence[Sequence[Tensor]],
    seeds: Sequence[Tensor | None],
    hyper: Sequence[float | Tensor],
    rate: Tensor,
    kept_factors: Tensor | None,
    passing_factors: Tensor | None,
    skip: Tensor | None,
    lazy: bool,
    name: str | None = None,
) -> None: ...
def ormqr(
    x: Tensor,
    tau: Tensor,
    y: Tensor,
    left: bool = True,
    transpose: bool = False,
    name: str | None = None,
) -> Tensor: ...
def orthonormalize(x: Tensor, name: str | None = None) -> Tensor: ...
def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def overlap_add(x: Tensor, hop_length: int, axis: int = -1, name: str | None = None) -> Tensor: ...
def pad(
    x: Tensor,
    amounts: Sequence[Any],
    mode: str = "constant",
    value: Any = 0.0,
    channels_last: bool = False,
    name: str | None = None,
) -> Tensor: ...
def padded_positions(
    starts: Tensor, maxlen: int, name: str | None = None
) -> tuple[Tensor, Tensor]: ...
def pairwise_distance(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    epsilon: float = 1e-06,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]: ...
def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor: ...
def permute(input: Tensor, dims: Any, *more: int) -> Tensor: ...
def permuted(x: Tensor, perm: Axes, name: str | None = None) -> Tensor: ...
def picked(x: Tensor, index: Sequence[Any], name: str | None = None) -> Tensor: ...
def pin_memory(x: Tensor, blocking: bool = True) -> Tensor: ...
def pinv(
    x: Tensor, rcond: float = 1e-15, hermitian: bool = False, name: str | None = None
) -> Tensor: ...
def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor: ...
def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor: ...
def plain_einsum(operands: Sequence[Tensor], equation: str, name: str | None = None) -> Tensor: ...
def poisson(x: Tensor, name: str | None = None) -> Tensor: ...
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def polar(abs: Tensor, angle: Tensor, name: str | None = None) -> Tensor: ...
def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor: ...
def polygamma_(x: Tensor, n: int, name: str | None = None) -> Tensor: ...
def pool2d(
    x: Tensor,
    pooling_type: str,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any = 0,
    ceil_mode: bool = False,
    channels_last: bool = False,
    adaptive: bool = False,
    exclusive: bool = True,
    name: str | None = None,
) -> Tensor: ...
def pool3d(
    x: Tensor,
    pooling_type: str,
    kernel_size: Sequence[Any],
    strides: Sequence[int],
    padding: Any = 0,
    ceil_mode: bool = False,
    channels_last: bool = False,
    adaptive: bool = False,
    exclusive: bool = True,
    name: str | None = None,
) -> Tensor: ...
def positive(x: Tensor, name: str | None = None) -> Tensor: ...
def pow(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def pow_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def powers(
    start: Number,
    stop: Number,
    num: Number,
    base: Number,
    dtype: DTypeLike,
    place: Device,
    name: str | None = None,
) -> Tensor: ...
def prelu(
    x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None
) -> Tensor: ...
def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def prod(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    size: Sequence[int],
    spatial_scale: float,
    name: str | None = None,
) -> Tensor: ...
def put_(x: Tensor, indices: Tensor, values: Tensor, name: str | None = None) -> Tensor: ...
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Tensor | Scalar,
    axis: Axis,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
    name: str | None = None,
) -> Tensor: ...
def put_along_axis_(
    arr: Tensor,
    indices: Tensor,
    values: Tensor | Scalar,
    axis: Axis,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
    name: str | None = None,
) -> Tensor: ...
def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Any: ...
def quantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
) -> Tensor: ...
def rad2deg(x: Tensor, name: str | None = None) -> Tensor: ...
def rand(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def rand_like(
    input: Tensor,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor: ...
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Sequence[Any] | Tensor = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def randint_like(
    x: Tensor,
    low: int = 0,
    high: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def randn(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def randn_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def random_(x: Tensor, from_: int = 0, to: int | None = None) -> Tensor: ...
def randperm(
    n: int, dtype: DTypeLike = "int64", name: str | None = None, *, device: PlaceLike | None = None
) -> Tensor: ...
def range(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def rank(input: Tensor, name: str | None = None) -> Tensor: ...
def ravel(input: Tensor) -> Tensor: ...
def real(x: Tensor, name: str | None = None) -> Tensor: ...
def reciprocal(x: Tensor, name: str | None = None) -> Tensor: ...
def reciprocal_(x: Tensor, name: str | None = None) -> Tensor: ...
def reduce_as(x: Tensor, target: Tensor, name: str | None = None) -> Tensor: ...
def refined_weight(weight: Tensor, residual: Tensor, name: str | None = None) -> Tensor: ...
def relu(x: Tensor, name: str | None = None) -> Tensor: ...
def relu6(x: Tensor, name: str | None = None) -> Tensor: ...
def relu6_backward(grad: Tensor, x: Tensor, name: str | None = None) -> Tensor: ...
def relu_(x: Tensor, name: str | None = None) -> Tensor: ...
def relu_backward(grad: Tensor, out: Tensor, name: str | None = None) -> Tensor: ...
def remainder(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def remainder_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def renorm(x: Tensor, p: float, axis: int, max_norm: float, name: str | None = None) -> Tensor: ...
def renorm_(x: Tensor, p: float, axis: int, max_norm: float, name: str | None = None) -> Tensor: ...
def repeat(input: Tensor, repeats: ShapeLike, *more: int) -> Tensor: ...
def repeat_interleave(
    x: Tensor, repeats: int | Tensor, axis: Axis = None, name: str | None = None
) -> Tensor: ...
def require(condition: Tensor, error: str, message: str, name: str | None = None) -> None: ...
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor: ...
def reshape(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor: ...
def reshape_(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor: ...
def reshaped(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor: ...
def resize_(
    x: Tensor, shape: Sequence[int], fill_zero: bool = False, name: str | None = None
) -> Tensor: ...
def reverse(x: Tensor, axis: Axes, name: str | None = None) -> Tensor: ...
def rfft(
    x: Tensor, n: int | None = None, axis: int = -1, norm: str = "backward", name: str | None = None
) -> Tensor: ...
def rfft2(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def rfftfreq(
    n: int,
    d: float = 1.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def rfftn(
    x: Tensor,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor: ...
def rnn(
    x: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    mode: str,
    name: str | None = None,
) -> list[Tensor]: ...
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor: ...
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    size: Sequence[int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    name: str | None = None,
) -> Tensor: ...
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    size: Sequence[int],
    spatial_scale: float,
    name: str | None = None,
) -> Tensor: ...
def roll(x: Tensor, shifts: ShapeLike, axis: Axes = None, name: str | None = None) -> Tensor: ...
def rot90(
    x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None
) -> Tensor: ...
def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor: ...
def round_(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor: ...
def row_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def rrelu(x: Tensor, lower: float, upper: float, name: str | None = None) -> Tensor: ...
def rsqrt(x: Tensor, name: str | None = None) -> Tensor: ...
def rsqrt_(x: Tensor, name: str | None = None) -> Tensor: ...
def scale(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: None = None,
    name: str | None = None,
) -> Tensor: ...
def scale_(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: None = None,
    name: str | None = None,
) -> Tensor: ...
def scale_gradient(
    x: Tensor, factor: Tensor, widen: bool = False, name: str | None = None
) -> Tensor: ...
def scale_gradient_(x: Tensor, factor: Tensor, name: str | None = None) -> Tensor: ...
def scatter(
    x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True, name: str | None = None
) -> Tensor: ...
def scatter_(
    x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True, name: str | None = None
) -> Tensor: ...
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor: ...
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor: ...
def scatter_nd(
    index: Tensor, updates: Tensor, shape: ShapeLike, name: str | None = None
) -> Tensor: ...
def scatter_nd_add(
    x: Tensor, index: Tensor, updates: Tensor, name: str | None = None
) -> Tensor: ...
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor: ...
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Tensor: ...
def select_scatter(
    x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None
) -> Tensor: ...
def selu(
    x: Tensor,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: str | None = None,
) -> Tensor: ...
def sequence_mask(
    x: Tensor, maxlen: Number = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor: ...
def set_(
    x: Tensor,
    source: Tensor | None = None,
    shape: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
    offset: int = 0,
    name: str | None = None,
) -> Tensor: ...
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None: ...
def set_value(x: Tensor, value: Any) -> None: ...
def sgn(x: Tensor, name: str | None = None) -> Tensor: ...
def shape(input: Tensor, name: str | None = None) -> Tensor: ...
def shard_index(
    input: Tensor,
    index_num: int,
    nshards: int,
    shard_id: int,
    ignore_value: int = -1,
    name: str | None = None,
) -> Tensor: ...
def sharded_step_(
    rule: str,
    weights: Sequence[Tensor],
    grads: Sequence[Tensor],
    masters: Sequence[Tensor | None],
    slots: Sequence[Sequence[Tensor]],
    counters: Sequence[Sequence[Tensor]],
    settings: Sequence[Sequence[float]],
    formats: Sequence[Sequence[str]],
    scales: Sequence[Sequence[Tensor]],
    seeds: Sequence[Tensor | None],
    hyper: Sequence[float | Tensor],
    rate: Tensor,
    kept_factors: Tensor | None,
    passing_factors: Tensor | None,
    skip: Tensor | None,
    lazy: bool,
    cuts: Sequence[Sequence[int]],
    group: int,
    name: str | None = None,
) -> None: ...
def sigmoid(x: Tensor, name: str | None = None) -> Tensor: ...
def sigmoid_(x: Tensor, name: str | None = None) -> Tensor: ...
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor: ...
def sign(x: Tensor, name: str | None = None) -> Tensor: ...
def signbit(x: Tensor, name: str | None = None) -> Tensor: ...
def silu(x: Tensor, name: str | None = None) -> Tensor: ...
def silu_(x: Tensor, name: str | None = None) -> Tensor: ...
def silu_backward(grad: Tensor, x: Tensor, name: str | None = None) -> Tensor: ...
def sin(x: Tensor, name: str | None = None) -> Tensor: ...
def sin_(x: Tensor, name: str | None = None) -> Tensor: ...
def sinc(x: Tensor, name: str | None = None) -> Tensor: ...
def sinc_(x: Tensor, name: str | None = None) -> Tensor: ...
def sinh(x: Tensor, name: str | None = None) -> Tensor: ...
def sinh_(x: Tensor, name: str | None = None) -> Tensor: ...
def sizes_of(x: Tensor) -> list[Any]: ...
def sketched_svd(x: Tensor, q: int | None, niter: int, name: str | None = None) -> Any: ...
def slice(input: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike) -> Tensor: ...
def slice_backward(
    grad: Tensor, shape: ShapeLike, index: Sequence[Any], name: str | None = None
) -> Tensor: ...
def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    name: str | None = None,
) -> Tensor: ...
def sliced(x: Tensor, index: Sequence[Any], name: str | None = None) -> Tensor: ...
def sliding_windows(
    x: Tensor, axis: Axis, size: int, step: int, name: str | None = None
) -> Tensor: ...
def slogdet(x: Tensor, name: str | None = None) -> Tensor: ...
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor: ...
def soft_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor: ...
def softmax(
    x: Tensor, axis: Axis = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def softmax_(
    x: Tensor, axis: Axis = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor: ...
def softplus(
    x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None
) -> Tensor: ...
def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor: ...
def softsign(x: Tensor, name: str | None = None) -> Tensor: ...
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor: ...
def sort(
    x: Tensor,
    axis: Axis = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor: ...
def spaced(
    start: Number,
    stop: Number,
    num: Number,
    dtype: DTypeLike,
    place: Device,
    name: str | None = None,
) -> Tensor: ...
def split(
    x: Tensor, num_or_sections: int | Sequence[Any], axis: Axis = 0, name: str | None = None
) -> list[Tensor]: ...
def split_with_sizes(x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]: ...
def sqrt(x: Tensor, name: str | None = None) -> Tensor: ...
def sqrt_(x: Tensor, name: str | None = None) -> Tensor: ...
def square(x: Tensor, name: str | None = None) -> Tensor: ...
def square_(x: Tensor, name: str | None = None) -> Tensor: ...
def squeeze(x: Tensor, axis: Axes = None, name: str | None = None) -> Tensor: ...
def squeeze_(x: Tensor, axis: Axes = None, name: str | None = None) -> Tensor: ...
def stack(x: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor: ...
def standard_gamma(x: Tensor, name: str | None = None) -> Tensor: ...
def standard_normal(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def stanh(
    x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Tensor: ...
def std(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def stepped(
    start: Number,
    end: Number,
    step: Number,
    dtype: DTypeLike,
    place: Device,
    name: str | None = None,
) -> Tensor: ...
def stepped_to_end(
    start: Any, end: Any, step: Any, dtype: DTypeLike, place: Device, name: str | None = None
) -> Tensor: ...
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
def store_(
    x: Tensor, index: Sequence[Any], value: Tensor | Scalar, name: str | None = None
) -> Tensor: ...
def stride(x: Tensor, dim: int | None = None) -> Any: ...
def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    starts: ShapeLike,
    ends: ShapeLike,
    strides: ShapeLike,
    name: str | None = None,
) -> Tensor: ...
def strided_view(
    x: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int], name: str | None = None
) -> Tensor: ...
def sub(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def sub_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def subtract(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def subtract_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def sum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def sum_to(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor: ...
def svd(x: Tensor, full_matrices: bool = False, name: str | None = None) -> Any: ...
def svd_lowrank(
    x: Tensor,
    q: int | None = None,
    niter: int = 2,
    M: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]: ...
def svdvals(x: Tensor, name: str | None = None) -> Tensor: ...
def swapaxes(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor: ...
def swapdims(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor: ...
def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor: ...
def swish(x: Tensor, name: str | None = None) -> Tensor: ...
def sync_batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    epsilon: float,
    data_format: str,
    group: int,
    layer: str = "",
    name: str | None = None,
) -> Tensor: ...
def t(input: Tensor, name: str | None = None) -> Tensor: ...
def t_(input: Tensor, name: str | None = None) -> Tensor: ...
def take(x: Tensor, index: Tensor, mode: str = "raise", name: str | None = None) -> Tensor: ...
def take_along_axis(
    arr: Tensor, indices: Tensor, axis: Axis, broadcast: bool = True, name: str | None = None
) -> Tensor: ...
def take_along_dim(
    arr: Tensor, indices: Tensor, axis: Axis, broadcast: bool = True, name: str | None = None
) -> Tensor: ...
def tan(x: Tensor, name: str | None = None) -> Tensor: ...
def tan_(x: Tensor, name: str | None = None) -> Tensor: ...
def tanh(x: Tensor, name: str | None = None) -> Tensor: ...
def tanh_(x: Tensor, name: str | None = None) -> Tensor: ...
def tanhshrink(x: Tensor, name: str | None = None) -> Tensor: ...
def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float, data_format: str, name: str | None = None
) -> Tensor: ...
def tensor_split(
    x: Tensor, num_or_indices: int | Sequence[int], axis: int = 0, name: str | None = None
) -> list[Tensor]: ...
def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor: ...
def thresholded_relu(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor: ...
def thresholded_relu_(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor: ...
def tile(x: Tensor, repeat_times: ShapeLike, *more: Any, name: str | None = None) -> Tensor: ...
def tiled(x: Tensor, repeat_times: ShapeLike, name: str | None = None) -> Tensor: ...
def to(
    x: Tensor,
    *args: Any,
    device: PlaceLike | None = None,
    dtype: DTypeLike | None = None,
    other: Tensor | None = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
    copy: bool = False,
) -> Tensor: ...
def to_dense(x: Tensor, name: str | None = None) -> Tensor: ...
def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> Tensor: ...
def tolist(x: Tensor) -> Any: ...
def topk(
    x: Tensor,
    k: Number,
    axis: Axis = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def trace(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor: ...
def transpose(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor: ...
def transpose_(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor: ...
def trapezoid(
    y: Tensor,
    x: Tensor | None = None,
    dx: float | Tensor | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Tensor: ...
def triangle_indices(
    upper: bool,
    rows: Number,
    columns: Number,
    offset: int,
    dtype: DTypeLike,
    place: Device,
    name: str | None = None,
) -> Tensor: ...
def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor: ...
def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def tril_(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def tril_indices(
    row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor: ...
def trilinear_interp(
    x: Tensor,
    size: Any,
    scale: Any,
    align_corners: bool,
    align_mode: int,
    recompute_scale: bool,
    antialias: bool,
    channels_last: bool,
    name: str | None = None,
) -> Tensor: ...
def triplet_hinge(
    positive: Tensor, negative: Tensor, margin: float, reduction: str, name: str | None = None
) -> Tensor: ...
def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def triu_(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor: ...
def true_divide(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def trunc(x: Tensor, name: str | None = None) -> Tensor: ...
def trunc_(x: Tensor, name: str | None = None) -> Tensor: ...
def trunc_divide(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def truncated_normal_quantile(
    x: Tensor, mean: float, std: float, a: float, b: float, name: str | None = None
) -> Tensor: ...
def type_as(x: Tensor, other: Tensor) -> Tensor: ...
def unbind(input: Tensor, axis: Axis = 0, name: str | None = None) -> list[Tensor]: ...
def unflatten(x: Tensor, axis: Axis, shape: ShapeLike, name: str | None = None) -> Tensor: ...
def uniform(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    min: float = 0.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def uniform_(
    x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0, name: str | None = None
) -> Tensor: ...
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any: ...
def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Axis = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any: ...
def unit_matrix(
    rows: Number, columns: Number, dtype: DTypeLike, place: Device, name: str | None = None
) -> Tensor: ...
def unpool(
    x: Tensor,
    indices: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    output_size: Any,
    name: str | None = None,
) -> Tensor: ...
def unsqueeze(x: Tensor, axis: Any, name: str | None = None) -> Tensor: ...
def unsqueeze_(x: Tensor, axis: Any, name: str | None = None) -> Tensor: ...
def unstack(
    x: Tensor, axis: Axis = 0, num: int | None = None, name: str | None = None
) -> list[Tensor]: ...
def update_loss_scaling_(
    scale: Tensor,
    good_steps: Tensor,
    bad_steps: Tensor,
    overflowed: Tensor,
    periods: tuple[int, int],
    ratios: tuple[float, float],
    bounds: tuple[float, float],
    name: str | None = None,
) -> None: ...
def vander(
    x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None
) -> Tensor: ...
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor: ...
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor: ...
def view(x: Tensor, shape_or_dtype: Any, *sizes: Any, name: str | None = None) -> Tensor: ...
def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor: ...
def view_as_complex(x: Tensor, name: str | None = None) -> Tensor: ...
def view_as_real(x: Tensor, name: str | None = None) -> Tensor: ...
def view_dtype(x: Tensor, dtype: DTypeLike, name: str | None = None) -> Tensor: ...
def view_shape(x: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor: ...
def viterbi_decode(
    potentials: Tensor,
    transitions: Tensor,
    lengths: Tensor,
    has_ends: bool,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def vsplit(
    x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None
) -> list[Tensor]: ...
def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def weight_residual(fine: Tensor, half: DTypeLike, name: str | None = None) -> Tensor: ...
def where(
    condition: Tensor,
    x: Tensor | Scalar | None = None,
    y: Tensor | Scalar | None = None,
    name: str | None = None,
) -> Any: ...
def where_(
    condition: Tensor,
    x: Tensor | None = None,
    y: Tensor | Scalar | None = None,
    name: str | None = None,
) -> Tensor: ...
def window_function(
    kind: str, arguments: Sequence[Any], dtype: DTypeLike, place: Device, name: str | None = None
) -> Tensor: ...
def with_angular_margin(
    cosines: Tensor,
    label: Tensor,
    factor: float,
    angle: float,
    offset: float,
    name: str | None = None,
) -> Tensor: ...
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
    name: str | None = None,
) -> tuple[Tensor, Tensor]: ...
def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    gt_score: Tensor | None,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    use_label_smooth: bool,
    scale_x_y: float,
    name: str | None = None,
) -> Tensor: ...
def zero_(x: Tensor) -> Tensor: ...
def zeros(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def zeros_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
