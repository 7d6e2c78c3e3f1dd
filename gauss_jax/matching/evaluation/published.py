"""FAUST1k errors from Riva et al., Tables 1 to 5. Their models were trained on SURREAL."""

COLUMNS = ("clean", "noisy", "rotated", "permuted")
ROWS: dict[str, tuple[float, ...]] = {
    "0gh600": (0.0231, 0.0379, 0.0231, 0.0185),
    "4gh600": (0.0227, 0.1234, 0.0227, 0.0216),
    "4gh600.lis": (0.0198, 0.1264, 0.0207, 0.0140),
    "4gh600.lis.noise": (0.0249, 0.0395),
    "best.0gh600": (0.0206, 0.0365, 0.0213, 0.0183),
    "best.4gh600": (0.0171, 0.1358, 0.0176, 0.0145),
    "best.4gh600.lis": (0.0223, 0.1578, 0.0232, 0.0127),
    "APEAYN": (0.0124, 0.0282, 0.0127, 0.0112),
}
HEAD_ABLATION: list[dict[str, object]] = [
    dict(zip(("head", "kind", "σ", "error"), row, strict=True))
    for row in (
        (None, "full model", None, 0.0227),
        (0, "self", None, 0.0513),
        (1, "cross", None, 0.1791),
        (2, "cross", None, 0.1576),
        (3, "self", None, 0.0965),
        (4, "self", 0.05, 0.2950),
        (5, "self", 0.1, 0.3333),
        (6, "self", 0.5, 0.3807),
        (7, "self", 1.0, 0.2891),
    )
]
LAYER_ABLATION = {
    "layer0": 0.0945,
    "layer1": 0.1207,
    "layer2": 0.0740,
    "layer3": 0.0694,
    "layer4": 0.0497,
    "layer5": 0.0901,
    "4gh100": 0.0360,
}


def published_rows() -> list[dict[str, object]]:
    return [
        {"model": f"{name} (published)", **dict(zip(COLUMNS, errors, strict=False))}
        for name, errors in ROWS.items()
    ]
