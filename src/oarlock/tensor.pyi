# Written by tools/write_stubs.py from the op declarations. Run `make stubs`.

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, Axis, DTypeLike, Number, PlaceLike, Scalar, ShapeLike

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "abs",
    "abs_",
    "acos",
    "acos_",
    "acosh",
    "acosh_",
    "add",
    "add_",
    "add_n",
    "addmm",
    "addmm_",
    "all",
    "allclose",
    "amax",
    "amin",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "argwhere",
    "as_complex",
    "as_real",
    "as_strided",
    "as_tensor",
    "asarray",
    "asin",
    "asin_",
    "asinh",
    "asinh_",
    "assign",
    "atan",
    "atan2",
    "atan_",
    "atanh",
    "atanh_",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "baddbmm",
    "baddbmm_",
    "bartlett_window",
    "bernoulli",
    "bernoulli_",
    "bincount",
    "binomial",
    "bitwise_and",
    "bitwise_and_",
    "bitwise_invert",
    "bitwise_invert_",
    "bitwise_left_shift",
    "bitwise_left_shift_",
    "bitwise_not",
    "bitwise_not_",
    "bitwise_or",
    "bitwise_or_",
    "bitwise_right_shift",
    "bitwise_right_shift_",
    "bitwise_xor",
    "bitwise_xor_",
    "blackman_window",
    "block_diag",
    "bmm",
    "broadcast_shape",
    "broadcast_shapes",
    "broadcast_tensors",
    "broadcast_to",
    "bucketize",
    "cartesian_prod",
    "cast",
    "cast_",
    "cat",
    "cauchy_",
    "cdist",
    "ceil",
    "ceil_",
    "cholesky",
    "chunk",
    "clamp",
    "clamp_",
    "clip",
    "clip_",
    "clone",
    "column_stack",
    "combinations",
    "complex",
    "concat",
    "concatenate",
    "conj",
    "copysign",
    "copysign_",
    "cos",
    "cos_",
    "cosh",
    "cosh_",
    "count_nonzero",
    "crop",
    "cross",
    "cummax",
    "cummin",
    "cumprod",
    "cumprod_",
    "cumsum",
    "cumsum_",
    "cumulative_trapezoid",
    "deg2rad",
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "diagonal_scatter",
    "diff",
    "digamma",
    "digamma_",
    "dist",
    "div",
    "div_",
    "divide",
    "divide_",
    "dot",
    "dsplit",
    "dstack",
    "eigvalsh",
    "einsum",
    "empty",
    "empty_like",
    "eq",
    "equal",
    "equal_",
    "equal_all",
    "erf",
    "erf_",
    "erfinv",
    "erfinv_",
    "exp",
    "exp_",
    "expand",
    "expand_as",
    "expm1",
    "expm1_",
    "eye",
    "finfo",
    "flatten",
    "flatten_",
    "flip",
    "floor",
    "floor_",
    "floor_divide",
    "floor_divide_",
    "floor_mod",
    "floor_mod_",
    "fmax",
    "fmin",
    "frac",
    "frac_",
    "frexp",
    "from_numpy",
    "full",
    "full_like",
    "gammainc",
    "gammainc_",
    "gammaincc",
    "gammaincc_",
    "gammaln",
    "gammaln_",
    "gather",
    "gather_nd",
    "gcd",
    "gcd_",
    "ge",
    "geometric_",
    "ger",
    "greater",
    "greater_equal",
    "greater_equal_",
    "greater_than",
    "greater_than_",
    "gt",
    "hamming_window",
    "hann_window",
    "heaviside",
    "histogram",
    "histogram_bin_edges",
    "histogramdd",
    "hsplit",
    "hstack",
    "hypot",
    "hypot_",
    "i0",
    "i0_",
    "i0e",
    "i1",
    "i1e",
    "iinfo",
    "imag",
    "increment",
    "index_add",
    "index_add_",
    "index_fill",
    "index_fill_",
    "index_put",
    "index_put_",
    "index_sample",
    "index_select",
    "inner",
    "inverse",
    "is_complex",
    "is_empty",
    "is_floating_point",
    "is_integer",
    "is_tensor",
    "isclose",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "isreal",
    "kaiser_window",
    "kron",
    "kthvalue",
    "lcm",
    "lcm_",
    "ldexp",
    "ldexp_",
    "le",
    "lerp",
    "lerp_",
    "less",
    "less_",
    "less_equal",
    "less_equal_",
    "less_than",
    "less_than_",
    "lgamma",
    "lgamma_",
    "linspace",
    "log",
    "log1p",
    "log1p_",
    "log2",
    "log2_",
    "log10",
    "log10_",
    "log_",
    "log_normal",
    "log_normal_",
    "logaddexp",
    "logcumsumexp",
    "logical_and",
    "logical_and_",
    "logical_not",
    "logical_not_",
    "logical_or",
    "logical_or_",
    "logical_xor",
    "logical_xor_",
    "logit",
    "logit_",
    "logspace",
    "logsumexp",
    "lt",
    "masked_fill",
    "masked_fill_",
    "masked_scatter",
    "masked_scatter_",
    "masked_select",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "mod",
    "mod_",
    "mode",
    "moveaxis",
    "msort",
    "mul",
    "mul_",
    "multigammaln",
    "multigammaln_",
    "multinomial",
    "multiplex",
    "multiply",
    "multiply_",
    "mv",
    "nan_to_num",
    "nan_to_num_",
    "nanmean",
    "nanmedian",
    "nanquantile",
    "nansum",
    "narrow",
    "ne",
    "neg",
    "neg_",
    "negative",
    "nextafter",
    "nonzero",
    "norm",
    "normal",
    "normal_",
    "not_equal",
    "not_equal_",
    "numel",
    "ones",
    "ones_like",
    "outer",
    "pdist",
    "permute",
    "poisson",
    "polar",
    "polygamma",
    "polygamma_",
    "positive",
    "pow",
    "pow_",
    "prod",
    "put_along_axis",
    "put_along_axis_",
    "quantile",
    "rad2deg",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "range",
    "rank",
    "ravel",
    "real",
    "reciprocal",
    "reciprocal_",
    "reduce_as",
    "remainder",
    "remainder_",
    "renorm",
    "renorm_",
    "repeat_interleave",
    "reshape",
    "reshape_",
    "reverse",
    "roll",
    "rot90",
    "round",
    "round_",
    "row_stack",
    "rsqrt",
    "rsqrt_",
    "scale",
    "scale_",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_reduce",
    "searchsorted",
    "select_scatter",
    "set_printoptions",
    "sgn",
    "shape",
    "shard_index",
    "sigmoid",
    "sigmoid_",
    "sign",
    "signbit",
    "sin",
    "sin_",
    "sinc",
    "sinc_",
    "sinh",
    "sinh_",
    "slice",
    "slice_scatter",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "sqrt_",
    "square",
    "square_",
    "squeeze",
    "squeeze_",
    "stack",
    "standard_gamma",
    "standard_normal",
    "stanh",
    "std",
    "strided_slice",
    "sub",
    "sub_",
    "subtract",
    "subtract_",
    "sum",
    "swapaxes",
    "swapdims",
    "t",
    "t_",
    "take",
    "take_along_axis",
    "take_along_dim",
    "tan",
    "tan_",
    "tanh",
    "tanh_",
    "tensor_split",
    "tensordot",
    "tile",
    "to_tensor",
    "tolist",
    "topk",
    "trace",
    "transpose",
    "transpose_",
    "trapezoid",
    "tril",
    "tril_",
    "tril_indices",
    "triu",
    "triu_",
    "triu_indices",
    "true_divide",
    "trunc",
    "trunc_",
    "unbind",
    "unflatten",
    "unfold",
    "uniform",
    "unique",
    "unique_consecutive",
    "unsqueeze",
    "unsqueeze_",
    "unstack",
    "vander",
    "var",
    "vecdot",
    "view",
    "view_as",
    "view_as_complex",
    "view_as_real",
    "vsplit",
    "vstack",
    "where",
    "where_",
    "zeros",
    "zeros_like",
]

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
def abs(x: Tensor, name: str | None = None) -> Tensor: ...
def abs_(x: Tensor, name: str | None = None) -> Tensor: ...
def acos(x: Tensor, name: str | None = None) -> Tensor: ...
def acos_(x: Tensor, name: str | None = None) -> Tensor: ...
def acosh(x: Tensor, name: str | None = None) -> Tensor: ...
def acosh_(x: Tensor, name: str | None = None) -> Tensor: ...
def add(x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1) -> Tensor: ...
def add_(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1
) -> Tensor: ...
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
def all(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor: ...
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
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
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
def atan(x: Tensor, name: str | None = None) -> Tensor: ...
def atan2(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def atan_(x: Tensor, name: str | None = None) -> Tensor: ...
def atanh(x: Tensor, name: str | None = None) -> Tensor: ...
def atanh_(x: Tensor, name: str | None = None) -> Tensor: ...
def atleast_1d(*inputs: Any, name: str | None = None) -> Any: ...
def atleast_2d(*inputs: Any, name: str | None = None) -> Any: ...
def atleast_3d(*inputs: Any, name: str | None = None) -> Any: ...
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
def bernoulli(x: Tensor, p: float | None = None, name: str | None = None) -> Tensor: ...
def bernoulli_(x: Tensor, p: float | Tensor = 0.5, name: str | None = None) -> Tensor: ...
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
def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor: ...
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
def clone(x: Tensor, name: str | None = None) -> Tensor: ...
def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def combinations(
    x: Tensor, r: int = 2, with_replacement: bool = False, name: str | None = None
) -> Tensor: ...
def complex(real: Tensor, imag: Tensor, name: str | None = None) -> Tensor: ...
def concat(x: Sequence[Tensor], axis: Axis = 0, name: str | None = None) -> Tensor: ...
def concatenate(x: Sequence[Tensor], axis: Axis = 0, name: str | None = None) -> Tensor: ...
def conj(x: Tensor, name: str | None = None) -> Tensor: ...
def copysign(x: Tensor, y: Tensor | float, name: str | None = None) -> Tensor: ...
def copysign_(x: Tensor, y: Tensor | float, name: str | None = None) -> Tensor: ...
def cos(x: Tensor, name: str | None = None) -> Tensor: ...
def cos_(x: Tensor, name: str | None = None) -> Tensor: ...
def cosh(x: Tensor, name: str | None = None) -> Tensor: ...
def cosh_(x: Tensor, name: str | None = None) -> Tensor: ...
def count_nonzero(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor: ...
def crop(
    x: Tensor,
    shape: ShapeLike | None = None,
    offsets: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor: ...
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
def deg2rad(x: Tensor, name: str | None = None) -> Tensor: ...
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
def div(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor: ...
def div_(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor: ...
def divide(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor: ...
def divide_(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor: ...
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def dsplit(
    x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None
) -> list[Tensor]: ...
def dstack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor: ...
def einsum(equation: str, *operands: Tensor) -> Tensor: ...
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
def expm1(x: Tensor, name: str | None = None) -> Tensor: ...
def expm1_(x: Tensor, name: str | None = None) -> Tensor: ...
def eye(
    num_rows: Any,
    num_columns: Any = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor: ...
def finfo(dtype: DTypeLike) -> Any: ...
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
def frac(x: Tensor, name: str | None = None) -> Tensor: ...
def frac_(x: Tensor, name: str | None = None) -> Tensor: ...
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
def gammainc(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammainc_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammaincc(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammaincc_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gammaln(x: Tensor, name: str | None = None) -> Tensor: ...
def gammaln_(x: Tensor, name: str | None = None) -> Tensor: ...
def gather(x: Tensor, index: Any, axis: Any = None, name: str | None = None) -> Tensor: ...
def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor: ...
def gcd(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gcd_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def ge(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def geometric_(x: Tensor, probs: float | Tensor, name: str | None = None) -> Tensor: ...
def ger(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def greater(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_equal(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_equal_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_than(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def greater_than_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def gt(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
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
def heaviside(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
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
def iinfo(dtype: DTypeLike) -> Any: ...
def imag(x: Tensor, name: str | None = None) -> Tensor: ...
def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor: ...
def index_add(
    x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: Scalar = 1, name: str | None = None
) -> Tensor: ...
def index_add_(
    x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: Scalar = 1, name: str | None = None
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
def inverse(x: Tensor, name: str | None = None) -> Tensor: ...
def is_complex(x: Tensor) -> bool: ...
def is_empty(x: Tensor, name: str | None = None) -> Tensor: ...
def is_floating_point(x: Tensor) -> bool: ...
def is_integer(x: Tensor) -> bool: ...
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
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: DTypeLike = "float32",
    device: PlaceLike | None = None,
) -> Tensor: ...
def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def kthvalue(
    x: Tensor, k: int, axis: Axis = None, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]: ...
def lcm(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def lcm_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def ldexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def ldexp_(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def le(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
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
def log_normal(
    mean: float | Tensor = 1.0,
    std: float | Tensor = 2.0,
    shape: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def log_normal_(
    x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None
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
def lt(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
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
def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor: ...
def max(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor: ...
def maximum(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def mean(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor: ...
def median(
    x: Tensor, axis: Axis = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]: ...
def meshgrid(*args: Any, indexing: str = "ij", name: str | None = None) -> list[Tensor]: ...
def min(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor: ...
def minimum(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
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
def msort(input: Tensor) -> Tensor: ...
def mul(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def mul_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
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
def neg(x: Tensor, name: str | None = None) -> Tensor: ...
def neg_(x: Tensor, name: str | None = None) -> Tensor: ...
def negative(x: Tensor, name: str | None = None) -> Tensor: ...
def nextafter(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def nonzero(x: Tensor, as_tuple: bool = False, name: str | None = None) -> Any: ...
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor: ...
def not_equal(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def not_equal_(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def numel(x: Tensor, name: str | None = None) -> Tensor: ...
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
def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor: ...
def permute(input: Tensor, dims: Any, *more: int) -> Tensor: ...
def poisson(x: Tensor, name: str | None = None) -> Tensor: ...
def polar(abs: Tensor, angle: Tensor, name: str | None = None) -> Tensor: ...
def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor: ...
def polygamma_(x: Tensor, n: int, name: str | None = None) -> Tensor: ...
def positive(x: Tensor, name: str | None = None) -> Tensor: ...
def pow(x: Tensor, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def pow_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def prod(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor: ...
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
def remainder(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def remainder_(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def renorm(x: Tensor, p: float, axis: int, max_norm: float, name: str | None = None) -> Tensor: ...
def renorm_(x: Tensor, p: float, axis: int, max_norm: float, name: str | None = None) -> Tensor: ...
def repeat_interleave(
    x: Tensor,
    repeats: int | Tensor,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Tensor: ...
def reshape(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor: ...
def reshape_(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor: ...
def reverse(x: Tensor, axis: Axes, name: str | None = None) -> Tensor: ...
def roll(x: Tensor, shifts: ShapeLike, axis: Axes = None, name: str | None = None) -> Tensor: ...
def rot90(
    x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None
) -> Tensor: ...
def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor: ...
def round_(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor: ...
def row_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
def rsqrt(x: Tensor, name: str | None = None) -> Tensor: ...
def rsqrt_(x: Tensor, name: str | None = None) -> Tensor: ...
def scale(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor: ...
def scale_(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor: ...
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
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor: ...
def select_scatter(
    x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None
) -> Tensor: ...
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None: ...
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
def sigmoid(x: Tensor, name: str | None = None) -> Tensor: ...
def sigmoid_(x: Tensor, name: str | None = None) -> Tensor: ...
def sign(x: Tensor, name: str | None = None) -> Tensor: ...
def signbit(x: Tensor, name: str | None = None) -> Tensor: ...
def sin(x: Tensor, name: str | None = None) -> Tensor: ...
def sin_(x: Tensor, name: str | None = None) -> Tensor: ...
def sinc(x: Tensor, name: str | None = None) -> Tensor: ...
def sinc_(x: Tensor, name: str | None = None) -> Tensor: ...
def sinh(x: Tensor, name: str | None = None) -> Tensor: ...
def sinh_(x: Tensor, name: str | None = None) -> Tensor: ...
def slice(input: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike) -> Tensor: ...
def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    strides: Sequence[int],
    name: str | None = None,
) -> Tensor: ...
def softmax(input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor: ...
def sort(
    x: Tensor,
    axis: Axis = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor: ...
def split(
    x: Tensor, num_or_sections: int | Sequence[Any], axis: Axis = 0, name: str | None = None
) -> list[Tensor]: ...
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
def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    starts: ShapeLike,
    ends: ShapeLike,
    strides: ShapeLike,
    name: str | None = None,
) -> Tensor: ...
def sub(x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1) -> Tensor: ...
def sub_(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1
) -> Tensor: ...
def subtract(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1
) -> Tensor: ...
def subtract_(
    x: Tensor, y: Tensor | Scalar, name: str | None = None, *, alpha: Scalar = 1
) -> Tensor: ...
def sum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor: ...
def swapaxes(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor: ...
def swapdims(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor: ...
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
def tensor_split(
    x: Tensor, num_or_indices: int | Sequence[int], axis: int = 0, name: str | None = None
) -> list[Tensor]: ...
def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor: ...
def tile(x: Tensor, repeat_times: ShapeLike, *more: Any, name: str | None = None) -> Tensor: ...
def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> Tensor: ...
def tolist(x: Tensor) -> Any: ...
def topk(
    x: Tensor,
    k: int | Tensor,
    axis: int | None = None,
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
def tril(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def tril_(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def tril_indices(
    row: int, col: int | None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor: ...
def triu(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def triu_(x: Tensor, diagonal: int = 0, name: str | None = None) -> Tensor: ...
def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor: ...
def true_divide(x: Tensor | Scalar, y: Tensor | Scalar, name: str | None = None) -> Tensor: ...
def trunc(x: Tensor, name: str | None = None) -> Tensor: ...
def trunc_(x: Tensor, name: str | None = None) -> Tensor: ...
def unbind(input: Tensor, axis: Axis = 0, name: str | None = None) -> list[Tensor]: ...
def unflatten(x: Tensor, axis: Axis, shape: ShapeLike, name: str | None = None) -> Tensor: ...
def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor: ...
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
def unsqueeze(x: Tensor, axis: Any, name: str | None = None) -> Tensor: ...
def unsqueeze_(x: Tensor, axis: Any, name: str | None = None) -> Tensor: ...
def unstack(
    x: Tensor, axis: Axis = 0, num: int | None = None, name: str | None = None
) -> list[Tensor]: ...
def vander(
    x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None
) -> Tensor: ...
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor: ...
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor: ...
def view(x: Tensor, shape_or_dtype: Any, *sizes: Any, name: str | None = None) -> Tensor: ...
def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor: ...
def view_as_complex(x: Tensor, name: str | None = None) -> Tensor: ...
def view_as_real(x: Tensor, name: str | None = None) -> Tensor: ...
def vsplit(
    x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None
) -> list[Tensor]: ...
def vstack(x: Sequence[Tensor], name: str | None = None) -> Tensor: ...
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
