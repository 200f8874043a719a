"""Small detectors, for either framework. Paddle's `to_static` needs them in a file."""


def save_detector(paddle, kind, prefix, is_pir=True, old_nms="multiclass_nms3"):
    nn, ops, static = paddle.nn, paddle.vision.ops, paddle.static

    def suppressed(boxes, scores, counts=None):
        options = {"score_threshold": 0.3, "nms_top_k": 50, "keep_top_k": 20, "nms_threshold": 0.4}
        options |= {"normalized": False, "nms_eta": 1.0, "background_label": -1}
        if is_pir:
            return paddle._C_ops.multiclass_nms3(boxes, scores, counts, *options.values())
        helper = paddle.base.layer_helper.LayerHelper(old_nms)
        types = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
        names = ["Out"] if old_nms == "multiclass_nms" else types
        results = {x: helper.create_variable_for_type_inference(types[x]) for x in names}
        inputs = {"BBoxes": boxes, "Scores": scores} | (
            {} if counts is None else {"RoisNum": counts}
        )
        helper.append_op(type=old_nms, inputs=inputs, outputs=results, attrs=options)
        return list(results.values())

    class Detector(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stem, self.head = nn.Conv2D(3, 8, 8, 8), nn.Conv2D(8, 16, 3, padding=1)
            self.classifier = nn.Linear(32, 15)

        def forward(self, image, sizes):
            features = nn.functional.relu(self.stem(image))
            head = self.head(features)
            if kind == "yolo":
                boxes, scores = ops.yolo_box(head, sizes, [10, 14, 23, 27], 3, 0.1, 8)
                return suppressed(boxes, scores.transpose([0, 2, 1]))
            priors, variances = ops.prior_box(features, image, [12.0], [30.0], clip=True)
            if kind == "ssd":
                head = head.transpose([0, 2, 3, 1]).reshape([0, -1, 8])
                flat = priors.reshape([-1, 4]), variances.reshape([-1, 4])
                boxes = ops.box_coder(*flat, head[:, :, :4], "decode_center_size")
                boxes = boxes * sizes.astype("float32").flip(1).tile([1, 2]).unsqueeze(1)
                scores = nn.functional.softmax(head[:, :, 4:]).transpose([0, 2, 1])
                return ops.matrix_nms(boxes, scores, 0.2, 0.3, 50, 20, return_index=True)
            rois, _, counts = ops.generate_proposals(
                *(head[:, :2], head[:, 2:10], sizes.astype("float32"), priors * 48, variances),
                *(30, 12),
                return_rois_num=True,
            )
            levels, restore, level_counts = ops.distribute_fpn_proposals(
                rois, 2, 3, 3, 18, rois_num=counts
            )
            maps = features, nn.functional.avg_pool2d(features, 2)
            pooled = [
                ops.roi_align(maps[at], levels[at], level_counts[at], 2, 1 / (8 << at))
                for at in range(2)
            ]
            guesses = self.classifier(paddle.gather(paddle.concat(pooled), restore).flatten(1))
            boxes = rois.unsqueeze(1) + guesses[:, 3:].reshape([-1, 3, 4])
            return suppressed(boxes, nn.functional.softmax(guesses[:, :3]), counts)

    paddle.seed(0)
    inputs = [([None, 3, None, None], "float32", "image"), ([None, 2], "int32", "sizes")]
    if is_pir:
        specs = [static.InputSpec(*each) for each in inputs]
        paddle.jit.save(paddle.jit.to_static(Detector(), specs, full_graph=True), prefix)
        return
    with paddle.pir_utils.OldIrGuard():
        paddle.enable_static()
        try:
            with static.program_guard(static.Program(), startup := static.Program()):
                feeds = [static.data(name, shape, dtype) for shape, dtype, name in inputs]
                results = list(Detector()(*feeds))
                static.Executor().run(startup)
                static.save_inference_model(prefix, feeds, results, static.Executor())
        finally:
            paddle.disable_static()
