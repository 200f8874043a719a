"""The layers and functions of the mobile networks, under one set of names for both APIs."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any


def of_paddle(paddle: Any) -> SimpleNamespace:
    nn, F = paddle.nn, paddle.nn.functional

    def conv(*sizes: Any, groups: int = 1, bias: bool = True) -> Any:
        return nn.Conv2D(*sizes, groups=groups, bias_attr=None if bias else False)

    def number(value: float) -> Any:
        start = nn.initializer.Constant(value)
        return paddle.create_parameter([1], "float32", default_initializer=start)

    def ctc_loss(logits: Any, labels: Any) -> Any:
        count, steps, _ = logits.shape
        lengths = (paddle.full([count], each, "int64") for each in (steps, labels.shape[1]))
        by_step = logits.transpose([1, 0, 2])
        return F.ctc_loss(by_step, labels.astype("int32"), *lengths, reduction="sum") / count

    return SimpleNamespace(
        nn=nn,
        F=F,
        Layer=nn.Layer,
        List=nn.LayerList,
        Conv=conv,
        ConvTranspose=nn.Conv2DTranspose,
        BatchNorm=nn.BatchNorm2D,
        number=number,
        permute=paddle.transpose,
        join=partial(paddle.concat, axis=1),
        ctc_loss=ctc_loss,
    )


def of_torch(torch: Any) -> SimpleNamespace:
    nn, F = torch.nn, torch.nn.functional

    def ctc_loss(logits: Any, labels: Any) -> Any:
        count, steps, _ = logits.shape
        by_step, lengths = logits.float().log_softmax(-1).transpose(0, 1), (steps, labels.shape[1])
        return F.ctc_loss(by_step, labels, *([n] * count for n in lengths), reduction="sum") / count

    return SimpleNamespace(
        nn=nn,
        F=F,
        Layer=nn.Module,
        List=nn.ModuleList,
        Conv=nn.Conv2d,
        ConvTranspose=nn.ConvTranspose2d,
        BatchNorm=nn.BatchNorm2d,
        number=lambda value: nn.Parameter(torch.full([1], value)),
        permute=torch.permute,
        join=partial(torch.cat, dim=1),
        ctc_loss=ctc_loss,
    )
