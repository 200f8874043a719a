"""The models that are compared: a small member of each family, built by its library's own code."""

import importlib
import importlib.util
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

_CLASSES = 10
_VOCABULARY = 200


@dataclass(frozen=True)
class Classifier:
    library: str
    name: str
    side: int = 64
    # Most of these turn off a random step that is not a dropout layer.
    options: dict = field(default_factory=dict)

    def build(self):
        if self.library == "paddleclas":
            backbones = importlib.import_module("paddleclas.ppcls.arch.backbone")
            build = getattr(backbones, self.name)
            return build(pretrained=False, class_num=_CLASSES, **self.options)
        return getattr(_vision_models(), self.name)(num_classes=_CLASSES, **self.options)

    def batch(self):
        rng = np.random.default_rng(0)
        rows, channels = (4 if self.side < 200 else 2), (1 if self.name == "LeNet" else 3)
        images = rng.standard_normal((rows, channels, self.side, self.side), np.float32)
        return [images], rng.integers(_CLASSES, size=rows)


@dataclass(frozen=True)
class TextModel:
    name: str
    config: str
    options: dict = field(default_factory=dict)
    library = "paddlenlp"

    def build(self):
        transformers = importlib.import_module("paddlenlp.transformers")
        config = getattr(transformers, self.config)(
            vocab_size=_VOCABULARY,
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=2,
            num_attention_heads=4,
            max_position_embeddings=32,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
            **self.options,
        )
        return getattr(transformers, self.name)(config)

    def batch(self):
        rng = np.random.default_rng(0)
        tokens = rng.integers(1, _VOCABULARY, size=(4, 16))
        tokens[0, 12:] = 0  # Padding.
        return [tokens], rng.integers(_VOCABULARY, size=tokens.shape)


def _vision_models():
    """The wheel's `paddle.vision.models` source, on whichever framework `paddle` is."""
    if "vision.models" not in sys.modules:
        sys.modules["vision.ops"] = importlib.import_module("paddle.vision.ops")  # Its `..ops`.
        source = Path(sysconfig.get_path("purelib"), "paddle", "vision", "models", "__init__.py")
        spec = importlib.util.spec_from_file_location("vision.models", source)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules["vision.models"]


def _classifiers(library, names, side=64, **options):
    return [Classifier(library, name, side, options) for name in names.split()]


_MODELS = [
    *_classifiers("vision", "LeNet", 28),
    *_classifiers(
        "vision",
        """densenet121 mobilenet_v1 mobilenet_v2 mobilenet_v3_small resnet18 resnext50_32x4d
        shufflenet_v2_x0_5 squeezenet1_1 vgg11""",
    ),
    *_classifiers("vision", "inception_v3", 139),
    *_classifiers("vision", "alexnet googlenet", 224),
    *_classifiers(
        "paddleclas",
        """DLA46_c ESNet_x0_25 FasterNet_T0 GhostNet_x0_5 HarDNet39_ds MicroNet_M0 MobileNeXt_x0_35
        MobileNetV1_x0_25 MobileNetV2_x0_25 MobileNetV3_small_x0_35 MobileNetV4_conv_small
        MobileViTV2_x0_5 MobileViT_XXS PPHGNetV2_B0 PPLCNetV2_small PPLCNet_x0_25 PVT_V2_B0
        ReXNet_1_0 RedNet26 RegNetX_200MF RepVGG_A0 ResNeSt50_fast_1s1x64d ResNet18_vd
        SE_ResNet18_vd ShuffleNetV2_x0_25 SqueezeNet1_1 StarNet_S1 VAN_B0 ConvNeXt_tiny""",
    ),
    *_classifiers("paddleclas", "PeleeNet", drop_rate=0),
    *_classifiers("paddleclas", "EfficientNetB0", override_params={"drop_connect_rate": 0}),
    *_classifiers(
        "paddleclas",
        "DeiT_tiny_patch16_224 LeViT_128S SwinTransformer_tiny_patch4_window7_224",
        224,
    ),
    TextModel("BertForMaskedLM", "BertConfig"),
    TextModel("GPTForCausalLM", "GPTConfig"),
    TextModel("LlamaForCausalLM", "LlamaConfig", {"num_key_value_heads": 2}),
]
MODELS = {f"{each.library}.{each.name}": each for each in _MODELS}
