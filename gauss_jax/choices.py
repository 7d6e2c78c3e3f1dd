"""Values that both the library and the command's --help need, which must load nothing heavy."""

CHECKPOINT_KINDS = ("latest", "best", "best_validation")
METRES_PER_UNIT = {"m": 1.0, "ft": 0.3048, "us-ft": 1200 / 3937, "cm": 0.01, "mm": 0.001}
SHIPPED = ("human", "aerial", "paper")
