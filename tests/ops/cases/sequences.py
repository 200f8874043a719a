from ops.harness import Case, integers, normal

CASES = [
    Case("F.sequence_mask(x, 4)", x=integers(0, 5, 2, 3)),
    Case("F.gather_tree(x, y)", x=integers(0, 9, 4, 2, 3), y=integers(0, 3, 4, 2, 3)),
    Case(
        "ops.padded_positions(x, 2)",
        x=[0, 2, 3],
        reference="[[0, 1], [2, 0]], [[True, True], [True, False]]",
    ),
    Case(
        "ops.csr_mask(x, y)",
        x=[[0, 1, 3]],
        y=[[1, 0, 1]],
        reference="torch.tensor([[[False, True], [True, True]]])",
    ),
    Case("F.cosine_similarity(x, y)", x=normal(3, 4), y=normal(3, 4)),
    Case("F.pairwise_distance(x, y)", x=normal(3, 4), y=normal(3, 4)),
]
