"""The layers that Paddle also knows by PyTorch's names."""

from oarlock.nn.layer import Layer
from oarlock.nn.layers import activations, containers, conv, losses, padding, pooling, resizing

Module = Layer
SiLU = activations.Silu
ModuleDict = containers.LayerDict
ModuleList = containers.LayerList
Conv1d = conv.Conv1D
Conv2d = conv.Conv2D
Conv3d = conv.Conv3D
HuberLoss = losses.SmoothL1Loss
CircularPad1d = padding.CircularPad1D
CircularPad2d = padding.CircularPad2D
CircularPad3d = padding.CircularPad3D
ConstantPad1d = padding.ConstantPad1D
ConstantPad2d = padding.ConstantPad2D
ConstantPad3d = padding.ConstantPad3D
ReflectionPad1d = padding.ReflectionPad1D
ReflectionPad2d = padding.ReflectionPad2D
ReflectionPad3d = padding.ReflectionPad3D
ReplicationPad1d = padding.ReplicationPad1D
ReplicationPad2d = padding.ReplicationPad2D
ReplicationPad3d = padding.ReplicationPad3D
ZeroPad1d = padding.ZeroPad1D
ZeroPad2d = padding.ZeroPad2D
ZeroPad3d = padding.ZeroPad3D
AdaptiveAvgPool1d = pooling.AdaptiveAvgPool1D
AdaptiveAvgPool2d = pooling.AdaptiveAvgPool2D
AdaptiveAvgPool3d = pooling.AdaptiveAvgPool3D
AdaptiveMaxPool1d = pooling.AdaptiveMaxPool1D
AdaptiveMaxPool2d = pooling.AdaptiveMaxPool2D
AdaptiveMaxPool3d = pooling.AdaptiveMaxPool3D
LPPool1d = pooling.LPPool1D
LPPool2d = pooling.LPPool2D
MaxUnpool1d = pooling.MaxUnPool1D
MaxUnpool2d = pooling.MaxUnPool2D
MaxUnpool3d = pooling.MaxUnPool3D
UpsamplingBilinear2d = resizing.UpsamplingBilinear2D
UpsamplingNearest2d = resizing.UpsamplingNearest2D
