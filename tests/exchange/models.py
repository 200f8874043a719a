"""Models with control flow, for either framework. Real Paddle imports this file too."""

import os

import numpy as np


def models_for(paddle):
    """Each one's class and input shapes."""
    nn, F = paddle.nn, paddle.nn.functional
    found = {}

    def model(*shapes):
        return lambda kind: found.setdefault(kind.__name__, (kind, shapes)) and kind

    class Base(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc, self.other = nn.Linear(4, 4), nn.Linear(4, 4)

    @model([None, 4])
    class Branches(Base):
        def forward(self, x):
            if x.mean() > 0:
                y = self.fc(x)
                if y.max() > 1:
                    y = y * 2
                count = paddle.ones([1])
            else:
                y, count = self.other(x)[:, :2], paddle.zeros([1])
            return y, count

    @model([None, 4])
    class EarlyReturn(Base):
        def forward(self, x):
            if x.mean() > 0 and x.shape[0] > 0:
                return x
            return self.fc(x)

    @model([None, 4])
    class Loop(Base):
        def forward(self, x):
            rounds, y = paddle.zeros([], "int64"), x
            while y.abs().sum() < 100:
                y = y * 2 + F.tanh(self.fc(y))
                rounds = rounds + 1
            return y, rounds, x * x

    @model([None, 4])
    class Jumps(Base):
        def forward(self, x):
            total = paddle.zeros([4])
            for at in range(paddle.shape(x)[0]):
                if x[at, 0] > 1:
                    continue
                total = total + self.fc(x[at])
                if total.abs().sum() > 5:
                    break
            return total

    @model([None, None, 4])
    class Nested(Base):
        def forward(self, x):
            total = paddle.zeros([4])
            for row in range(paddle.shape(x)[0]):
                for column in range(paddle.shape(x)[1]):
                    total = total * 0.5 + self.fc(x[row, column])
            return total

    @model([None, 4])
    class Swapping(Base):
        def forward(self, x):
            first, second = x, self.fc(x)
            for _ in range(paddle.shape(x)[0]):
                first, second = second, first + second
            return first, second

    @model([None, None, 4])
    class Stacking(Base):
        def forward(self, x):
            state, states = x[:, 0], []
            for at in range(paddle.shape(x)[1]):
                state = F.tanh(self.fc(state) + x[:, at])
                states.append(state)
            return paddle.stack(states, 1), paddle.concat(states, 1), states[0]

    @model([None, 4])
    class Ragged(Base):
        def forward(self, x):
            parts = [x]
            for at in range(paddle.shape(x)[0]):
                if x[at, 1] > 0:
                    parts.append(self.fc(x[: at + 1]))
            return paddle.concat(parts)

    @model([None, 4])
    class Widening(Base):
        def forward(self, x):
            y = x.sum(1, keepdim=True).tile([1, paddle.shape(x)[0]])
            for _ in range(paddle.shape(x)[0]):
                y = paddle.concat([y, y.mean(1, keepdim=True) + 1], 1)
            return y

    @model([None, 4])
    class Writes(Base):
        def forward(self, x):
            y = self.fc(x)
            before = y * 1
            y[:, 0] = 1
            out = paddle.zeros_like(y)
            for at in range(paddle.shape(x)[0]):
                out[at] = y[at] + out[0]
            if x.mean() > 0:
                out[:, 1:3] = x[:, :2]
            return before, y, out

    @model([None, 4])
    class Stateful(Base):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", paddle.zeros([4]))

        def forward(self, x):
            self.total = self.total + self.fc(x).sum(0)
            return x + self.total

    @model([None, 4])
    class Arrays(Base):
        def forward(self, x):
            array = paddle.tensor.create_array("float32")
            at = paddle.zeros([1], "int64")
            paddle.tensor.array_write(x, at, array)
            while at < 3:
                last = paddle.tensor.array_read(array, at)
                at = at + 1
                paddle.tensor.array_write(self.fc(last), at, array)
            return paddle.tensor.array_read(array, at - 1)

    @model([None, 4])
    class Popping(Base):
        def forward(self, x):
            parts = [x]
            for _ in range(paddle.shape(x)[0] + 1):
                parts.append(self.fc(parts[-1]))
            last = parts.pop()
            return last, parts[-1], paddle.concat(parts[1:])

    @model([None, 4])
    class Counters(Base):
        def forward(self, x):
            count, weight, total = 0, 1.0, x[0]
            for row in x:
                if row[0] > 0:
                    count += 1
                    last = self.fc(row)
                    total = total + last * weight
                weight = weight * 0.5
            while count > 0:
                total = total * total.mean()
                count -= 2
            return total

    @model([None, 4])
    class InPlace(Base):
        def forward(self, x):
            y, step, total = self.fc(x), x * x, x * x
            for _ in range(paddle.shape(x)[0]):
                paddle.assign(y + step, y)
                total = total + y
                paddle.assign(-step, step)
            return total, y, step

    @model([None, 4])
    class Detaching(Base):
        def forward(self, x):
            total = paddle.zeros([4])
            for at in range(paddle.shape(x)[0]):
                total = total + self.fc(x[at])
            return total.detach() * self.other(total)

    @model([None, 3, 8, None])
    class Reader(nn.Layer):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2D(3, 4, 3, 2, 1), nn.BatchNorm2D(4)
            self.rnn = nn.LSTM(4, 2, 2, "bidirect")

        def forward(self, x):
            x = F.max_pool2d(F.relu(self.norm(self.conv(x))), [4, 1])
            return self.rnn(x.squeeze(2).transpose([0, 2, 1]))[0]

    @model([None, None, 4])
    class Attention(nn.Layer):
        def __init__(self):
            super().__init__()
            self.block = nn.TransformerEncoderLayer(4, 2, 8)

        def forward(self, x):
            length = paddle.shape(x)[1]
            return self.block(x, paddle.triu(paddle.full([length, length], -1e9), 1))

    @model({"scale": [None, 4], "image": [None, 4]})
    class Dicts(Base):
        def forward(self, batch):
            self.inputs = batch
            return {"y": self.fc(batch["scale"] - batch["image"]), "box": batch["image"][:, :2] * 2}

    @model([None, None, 4])
    class Squeezing(Base):
        def forward(self, x):
            return self.fc(x[:1].squeeze(0))

    @model([3, 4])
    class Fixed(Base):
        def forward(self, x):
            return self.fc(x)

    return found


def built(paddle, name):
    kind, shapes = models_for(paddle)[name]
    net, rng = kind(), np.random.default_rng(0)
    for key, each in sorted(net.state_dict().items()):
        values = rng.standard_normal(each.shape).astype("float32") / 2
        each.set_value(np.abs(values) if "variance" in key else values)
    net.eval()
    return net, shapes


def save(paddle, name, prefix):
    net, shapes = built(paddle, name)
    if name == "Reader":  # Paddle cannot save a recurrent layer that has never run.
        results_of(paddle, net, calls_of(shapes)[:1])

    def spec(shape):
        if isinstance(shape, dict):
            return {key: spec(each) for key, each in shape.items()}
        return paddle.static.InputSpec(shape)

    paddle.jit.save(paddle.jit.to_static(net, [*map(spec, shapes)], full_graph=True), prefix)


def calls_of(shapes):
    """The inputs of several calls, of several sizes and signs, in a file's order."""
    flat = [x[k] for x in shapes if isinstance(x, dict) for k in sorted(x)] or shapes
    rng = np.random.default_rng(1)
    return [
        [rng.normal(mean, 1, [rows, *(n or length for n in x[1:])]).astype("float32") for x in flat]
        for rows, length, mean in ((3, 6, 0.7), (1, 1, -0.7), (5, 3, -0.2), (2, 9, 2))
    ]


def taking_tensors(net, shapes):
    """`net`, with its inputs in a file's order."""
    if isinstance(shapes[0], dict):
        return lambda *tensors: net(dict(zip(sorted(shapes[0]), tensors, strict=True)))
    return net


def results_of(paddle, layer, calls):
    """Each call's outputs, in a file's order."""
    found = []
    for arrays in calls:
        result = layer(*map(paddle.to_tensor, arrays))
        if isinstance(result, dict):
            result = [result[key] for key in sorted(result)]
        result = result if isinstance(result, list | tuple) else [result]
        found.append([each.numpy().copy() for each in result])
    return found


def predicted(paddle, prefix, calls):
    weights = prefix + ".pdiparams"
    config = paddle.inference.Config(prefix + ".json", weights if os.path.exists(weights) else "")
    config.disable_glog_info()
    config.disable_mkldnn()
    predictor = paddle.inference.create_predictor(config)
    found = []
    for arrays in calls:
        for name, array in zip(predictor.get_input_names(), arrays, strict=True):
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        names = predictor.get_output_names()
        found.append([predictor.get_output_handle(name).copy_to_cpu() for name in names])
    return found
