"""`gauss-jax`, with a folder standing in for gs://. It opens no connection.

    python -m tests.bucket FOLDER KILL_AT ARGUMENTS...

As in a bucket, an object appears whole, an append overwrites, nothing is renamed, and a folder
exists only while it holds something. The process dies as it is about to write a name that matches
KILL_AT. FOLDER/writes lists the time and name of each write.
"""

import io
import os
import re
import signal
import socket
import sys
import time
import uuid
from pathlib import Path

import fsspec
from orbax.checkpoint._src.path import gcs_utils

from gauss_jax import cli

ROOT, KILL_AT = Path(sys.argv[1]), sys.argv[2]


class Upload(io.BytesIO):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def close(self):
        if not self.closed:
            if re.search(KILL_AT, self.name):
                os.kill(os.getpid(), signal.SIGKILL)
            (ROOT / self.name).parent.mkdir(parents=True, exist_ok=True)
            (staged := ROOT / uuid.uuid4().hex).write_bytes(self.getvalue())
            staged.replace(ROOT / self.name)
            with (ROOT / "writes").open("a") as file:
                file.write(f"{time.time()} {self.name}\n")
        super().close()


class Bucket(fsspec.AbstractFileSystem):
    protocol = "gs", "gcs"

    def _objects(self, path):
        return [Path(top, name) for top, _, names in os.walk(ROOT / path) for name in names]

    def info(self, path, **_):
        path = self._strip_protocol(path)
        if (ROOT / path).is_file():
            return {"name": path, "type": "file", "size": (ROOT / path).stat().st_size}
        if not self._objects(path):
            raise FileNotFoundError(path)
        return {"name": path, "type": "directory", "size": 0}

    def ls(self, path, detail=True, **_):
        found = [self.info(path)]
        if found[0]["type"] == "directory":
            path = found[0]["name"]
            names = {file.relative_to(ROOT / path).parts[0] for file in self._objects(path)}
            found = [self.info(f"{path}/{name}") for name in sorted(names)]
        return found if detail else [entry["name"] for entry in found]

    def _open(self, path, mode="rb", **_):
        return io.BytesIO((ROOT / path).read_bytes()) if "r" in mode else Upload(path)

    def rm_file(self, path):
        if (file := ROOT / self._strip_protocol(path)).is_file():
            file.unlink()

    def mv(self, *_, **__):
        raise AssertionError("a bucket cannot rename")

    rename = mv


def no_network(*_, **__):
    raise AssertionError("the stand-in must contact nothing")


def local_store(path):
    return {"driver": "file", "path": str(ROOT / os.fspath(path).removeprefix("gs://"))}


if __name__ == "__main__":
    socket.socket.connect = socket.getaddrinfo = no_network
    for name in Bucket.protocol:
        fsspec.register_implementation(name, Bucket, clobber=True)
    # Each of these raises if Orbax no longer has it, so that a new version cannot get past them.
    for name, stand_in in {
        "get_kvstore_for_gcs": local_store,
        "is_hierarchical_namespace_enabled": lambda path: False,
        "_get_storage_client": no_network,
        "_get_storage_control_client": no_network,
    }.items():
        getattr(gcs_utils, name)
        setattr(gcs_utils, name, stand_in)
    cli.main(sys.argv[3:])
