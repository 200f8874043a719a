from ops.harness import Case, normal, uniform

IMAGES = {"x": normal(3, 4, 5, 4), "w": normal(4), "b": normal(4)}
RUNNING = {**IMAGES, "m": normal(4), "v": uniform(1, 2, 4), "grad": ("x", "w", "b")}

CASES = [
    Case("F.batch_norm(x, m, v, w, b, epsilon=0.1)", **RUNNING),
    Case("[F.batch_norm(x, m, v, w, b, True, 0.7, data_format='NHWC'), m, v]", **RUNNING),
    Case("F.layer_norm(x, 4, w, b)", **IMAGES),
    Case("F.layer_norm(x, [5, 4], epsilon=1e-4)", x=normal(2, 5, 4)),
    Case("F.group_norm(x, 2, 0.1, w, b)", **IMAGES),
    Case("F.instance_norm(x, weight=w, bias=b, eps=0.1)", **IMAGES),
    Case("F.normalize(x, 3, -1)", x=normal(3, 4)),
]
