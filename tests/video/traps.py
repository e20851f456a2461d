"""A file system that workers find as `trap://`, whose paths crash, hang or slow their reader."""

import os
import signal
import time

from fsspec.implementations.local import LocalFileSystem


class Traps(LocalFileSystem):
    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("trap://")

    def open(self, path, *arguments, **keywords):
        if path.endswith("crash.mp4"):
            os.kill(os.getpid(), signal.SIGKILL)
        print("trapped", os.getpid(), flush=True)
        time.sleep(600 if path.endswith("hang.mp4") else 0.02)
        return super().open(path, *arguments, **keywords)
