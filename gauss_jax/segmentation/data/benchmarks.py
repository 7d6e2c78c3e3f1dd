"""The published data sets, by their `data.source`."""

from gauss_jax.segmentation.data import s3dis, semantic3d, semantickitti

READERS = {"s3dis": s3dis.read, "semantic3d": semantic3d.read, "semantickitti": semantickitti.read}
# For those whose test labels are withheld: how many clouds a submission must cover.
TEST_CLOUDS = {"semantic3d": len(semantic3d.SUBMISSIONS), "semantickitti": semantickitti.TEST_SCANS}
CLASS_NAMES = {
    "s3dis": s3dis.NAMES,
    "semantic3d": semantic3d.NAMES,
    "semantickitti": semantickitti.NAMES,
}
