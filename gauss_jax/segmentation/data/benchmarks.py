"""The published data sets, by their `data.source`."""

from gauss_jax.segmentation.data import s3dis, semantic3d, semantickitti

READERS = {"s3dis": s3dis.read, "semantic3d": semantic3d.read, "semantickitti": semantickitti.read}
CLASS_NAMES = {
    "s3dis": s3dis.NAMES,
    "semantic3d": semantic3d.NAMES,
    "semantickitti": semantickitti.NAMES,
}
