import copy

import numpy as np
import pytest
import torch
import transformers

import oarlock as paddle
from examples import head_on_pytorch_encoder as example
from oarlock import nn
from oarlock.interop import as_layer, as_module


def test_tensors_share_memory_and_history_each_way():
    theirs = torch.tensor([1.0, 2.0], requires_grad=True)
    ours = paddle.to_tensor([3.0, 4.0], stop_gradient=False)
    (paddle.from_torch(theirs * 2) * ours).to_torch().square().sum().backward()
    assert theirs.grad.tolist() == [72, 256] and ours.grad.tolist() == [24, 128]
    assert paddle.from_torch(theirs).grad.tolist() == [72, 256]

    plain = torch.zeros(2)
    paddle.from_torch(plain)[1] = 5
    assert plain.tolist() == [0, 5] and paddle.from_torch(plain).to_torch() is plain


@pytest.mark.parametrize(
    "bad", [np.ones(2), torch.eye(2).to_sparse(), torch.zeros(2, dtype=torch.uint32)]
)
def test_from_torch_refuses_what_a_tensor_cannot_hold(bad):
    with pytest.raises(TypeError):
        paddle.from_torch(bad)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_dlpack_shares_memory(dtype):
    x = paddle.arange(6).reshape([2, 3]).astype(dtype).T
    views = [paddle.from_dlpack(x), paddle.utils.dlpack.from_dlpack(paddle.to_dlpack(x))]
    views.append(paddle.from_torch(torch.from_dlpack(x)))
    copied = paddle.from_dlpack(x, copy=True)
    x[0, 1] = 9
    assert all(each.dtype == x.dtype and each.tolist() == x.tolist() for each in views)
    assert copied[0, 1] == 3
    with pytest.raises(TypeError, match="list does not support DLPack"):
        paddle.from_dlpack([1])


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


UNSHAREABLE = {
    "reversed": lambda a: a[::-1, :, ::-2],
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("how", UNSHAREABLE)
def test_dlpack_copies_memory_that_cannot_be_shared(how):
    array = UNSHAREABLE[how](np.arange(24.0).reshape(2, 3, 4))
    expected = array.tolist()
    for source in [array, array.__dlpack__()] if array.flags.writeable else [array]:
        x = paddle.from_dlpack(source)
        assert x.tolist() == expected
        x.zero_()
        assert array.tolist() == expected
    with pytest.raises(BufferError, match="needs a copy"):
        paddle.from_dlpack(array, copy=False)


@pytest.mark.parametrize("rows", [0, 1])
def test_a_reversed_axis_that_numpy_calls_contiguous(rows):
    array = np.arange(6.0).reshape(2, 3)[::-1][:rows]
    for x in (paddle.Tensor(array, zero_copy=True), paddle.from_dlpack(array, copy=False)):
        assert x.tolist() == array.tolist()


def test_numpy_copies_unless_it_is_told_not_to():
    array = np.zeros(2, np.float32)
    x = paddle.from_dlpack(array)
    copied, shared = np.asarray(x), np.asarray(x, copy=False)
    array[0] = 7
    assert (x[0], shared[0], np.from_dlpack(x)[0], copied[0]) == (7, 7, 7, 0)
    with pytest.raises(ValueError):
        np.asarray(x, np.float64, copy=False)


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        self.tied = torch.nn.Linear(3, 3)
        self.tied.weight = self.body[0].weight
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("scratch", torch.ones(()), persistent=False)

    def forward(self, x):
        self.calls = self.calls + 1
        return {"out": self.tied(self.body(x).tanh())}


def test_a_module_trains_as_a_layer_as_it_does_in_pytorch():
    module, x = Counting(), torch.randn(8, 3)
    twin, layer = copy.deepcopy(module), as_layer(module)
    ours = paddle.optimizer.Momentum(0.1, 0.9, layer.parameters())
    theirs = torch.optim.SGD(twin.parameters(), 0.1, 0.9)
    for _ in range(3):
        layer(paddle.from_torch(x))["out"].square().mean().backward()
        twin(x)["out"].square().mean().backward()
        ours.step(), theirs.step(), ours.clear_grad(), theirs.zero_grad()
    state = {key: each.to_torch() for key, each in layer.state_dict().items()}
    assert list(state) == list(twin.state_dict()) and len(layer.parameters()) == 5
    torch.testing.assert_close(state, twin.state_dict())
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_a_layer_keeps_its_modules_settings():
    module = Counting().eval()
    module.tied.bias.requires_grad_(False)
    layer = as_layer(module)
    assert not layer.training and layer.tied.bias.stop_gradient
    layer.train().body.eval()
    assert module.tied.training and not module.body[1].training

    twin = copy.deepcopy(layer)
    twin.set_state_dict({key: paddle.zeros_like(each) for key, each in layer.state_dict().items()})
    x = paddle.ones([2, 3])
    assert not twin(x)["out"].any() and layer(x)["out"].any()


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_a_module_trains_in_mixed_precision_between_layers(level):
    module = torch.nn.Linear(4, 4)
    model = nn.Sequential(nn.Linear(4, 4), as_layer(module), nn.Linear(4, 1))
    optimizer = paddle.optimizer.AdamW(0.02, parameters=model.parameters())
    model, optimizer = paddle.amp.decorate(model, optimizer, level=level)
    scaler, x, before = paddle.amp.GradScaler(True, 128), paddle.randn([16, 4]), module.bias.clone()
    for _ in range(60):
        with paddle.amp.auto_cast(level=level):
            loss = (model(x) - x[:, :1]).square().mean()
        scaler.scale(loss).backward()
        scaler.minimize(optimizer, loss)
        optimizer.clear_grad()
    assert module.weight.dtype == {"O1": torch.float32, "O2": torch.float16}[level]
    assert loss < 0.02 and not torch.equal(module.bias, before)


def test_a_layer_trains_as_a_module_as_it_does_here():
    layer = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3), nn.Tanh())
    layer.register_buffer("kept", paddle.ones([1]))
    twin, module, x = copy.deepcopy(layer), as_module(layer), torch.randn(8, 3)
    theirs = torch.optim.SGD(module.parameters(), 0.1, 0.9)
    ours = paddle.optimizer.Momentum(0.1, 0.9, twin.parameters())
    for _ in range(3):
        (module(x) - x).square().mean().backward()
        (twin(paddle.from_torch(x)) - paddle.from_torch(x)).square().mean().backward()
        ours.step(), theirs.step(), ours.clear_grad(), theirs.zero_grad()
    state = {key: each.to_torch() for key, each in twin.state_dict().items()}
    assert list(state) == list(module.state_dict())
    torch.testing.assert_close(module.state_dict(), state)

    module.eval().double()
    assert not layer[1].training and layer.kept.dtype == layer[0].weight.dtype == paddle.float64
    module(x.double()).sum().backward()
    assert layer[0].weight.grad.dtype == paddle.float64


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("tied", lambda: nn.Linear(3, 5)),
        ("tied.bias", lambda: paddle.create_parameter([3], "float32")),
        ("calls", lambda: paddle.ones([])),
    ],
)
def test_a_layer_refuses_a_member_that_its_module_would_not_use(name, replacement):
    layer, x = as_layer(module := Counting()), paddle.ones([2, 3])
    layer(x)
    owner, _, member = name.rpartition(".")
    setattr(getattr(layer, owner) if owner else layer, member, replacement())
    with pytest.raises(RuntimeError, match=f"'{member}' was replaced in the wrapper"):
        layer(x)
    assert module.calls == 1


def test_a_module_refuses_a_member_that_its_layer_would_not_use():
    module, x = as_module(nn.Sequential(("head", nn.Linear(2, 2)))), torch.ones(1, 2)
    with pytest.raises(RuntimeError, match="'weight' was replaced in the wrapper"):
        torch.func.functional_call(module, {"head.weight": torch.ones(2, 2)}, x)
    assert module(x).shape == (1, 2)
    module.head = torch.nn.Linear(2, 5)
    with pytest.raises(RuntimeError, match="'head' was replaced in the wrapper"):
        module(x)


def shared_state(layer, module):
    ours, theirs = layer.state_dict(), module.state_dict(keep_vars=True)
    assert list(ours) == list(theirs)
    assert all(ours[key].to_torch() is theirs[key] for key in ours)
    assert len(layer.parameters()) == len([*module.parameters()])


def test_a_layer_follows_its_module():
    module = Counting()
    layer = as_layer(module)
    outer, kept = nn.Sequential(layer), layer.tied.bias
    module.body.append(torch.nn.Linear(3, 3))
    assert "0.body.2.weight" in outer.state_dict()
    module.body[0] = torch.nn.Linear(3, 3)
    assert getattr(layer.body, "0").bias.to_torch() is module.body[0].bias
    module.gain = module.body[2].bias
    assert layer.gain is getattr(layer.body, "2").bias
    module.register_buffer("cache", torch.ones(1), persistent=False)
    torch.nn.utils.parametrizations.weight_norm(module.body[2])
    del module.body[1]
    shared_state(layer, module)
    assert layer.tied.bias is kept

    twin, x = copy.deepcopy(module), torch.randn(8, 3)
    outer(paddle.from_torch(x))["out"].square().mean().backward()
    twin(x)["out"].square().mean().backward()
    paddle.optimizer.SGD(0.1, outer.parameters()).step()
    torch.optim.SGD(twin.parameters(), 0.1).step()
    torch.testing.assert_close(module.state_dict(), twin.state_dict())
    shared_state(layer, module)


def test_a_module_follows_its_layer():
    layer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module = as_module(layer)
    outer = torch.nn.Sequential(module)
    layer.append(nn.BatchNorm1D(2))
    assert "0.2.weight" in dict(outer.named_parameters())
    layer[0].weight = paddle.create_parameter([2, 2], "float32")
    layer.cache = paddle.ones([1])
    del layer[1]
    shared_state(layer, module)
    outer(torch.randn(4, 2)).square().sum().backward()
    assert getattr(module, "0").weight.grad.tolist() == layer[0].weight.grad.tolist()


def test_a_recording_never_freezes_pytorch_code():
    layer = as_layer(torch.nn.Dropout(0.5))
    functions = [layer, lambda x: paddle.from_torch(x.to_torch() * 2)]
    for function in functions:
        with pytest.raises(Exception, match="only while recording"):
            paddle.jit.to_static(function, full_graph=True)(paddle.ones([4]))


def test_a_static_graph_refuses_a_module(graph):
    with pytest.raises(NotImplementedError, match="cannot hold a PyTorch module"):
        as_layer(torch.nn.Linear(2, 2))


def test_the_example_learns(tmp_path, capsys):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "was", *example.SUBJECTS]
    vocabulary = {word: i for i, word in enumerate([*words, *sum(example.OPINIONS, ())])}
    transformers.BertTokenizer(vocabulary).save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    example.main(["--model", str(tmp_path), "--rate", "1e-2"])
    assert float(capsys.readouterr().out.split("step 20: loss ")[1].split()[0]) < 0.1
