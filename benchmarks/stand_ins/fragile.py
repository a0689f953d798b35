"""ERM on hardware that goes wrong when files appear in the folder that FAULTS names.

pace                   a step takes this many seconds more
hang-RANK              that rank deletes the file, and never finishes its step
broken-HOST[-GPU]      each step there raises the error in the file
room                   a GPU runs out of memory while more living workers than this have used it
"""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from trainer.methods.erm import ERM


class Fragile(ERM):
    def losses(self, *arguments: Any) -> Any:
        faults, host = Path(os.environ.get("FAULTS", "/nowhere")), socket.gethostname()
        gpu = f"{host}-{os.environ.get('CUDA_VISIBLE_DEVICES')}"
        with suppress(FileNotFoundError):
            room = int((faults / "room").read_text())
            (faults / f"on-{gpu}.{os.getpid()}").touch()
            users = [path.suffix[1:] for path in faults.glob(f"on-{gpu}.*")]
            if sum(Path("/proc", pid).exists() for pid in users) > room:
                raise torch.OutOfMemoryError("CUDA out of memory.")
        for device in (host, gpu):
            with suppress(FileNotFoundError):
                raise RuntimeError((faults / f"broken-{device}").read_text())
        with suppress(FileNotFoundError):
            (faults / f"hang-{dist.get_rank() if dist.is_initialized() else 0}").unlink()
            threading.Event().wait()
        with suppress(FileNotFoundError):
            time.sleep(float((faults / "pace").read_text()))
        return super().losses(*arguments)
