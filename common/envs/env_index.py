"""Small integers that no two live envs on this machine share, for their ports or folders."""

import fcntl
import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

LOCKS = Path("/tmp/apex-mesh-env-index")
"""Not under TMPDIR, which differs between the users and the jobs that share a machine's ports."""


def claim_index() -> tuple[int, BinaryIO]:
    """The lowest that is free. It is held until the file is closed or the process dies."""
    with suppress(FileExistsError):
        LOCKS.mkdir()
        LOCKS.chmod(0o1777)
    for index in count():
        path = LOCKS / str(index)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
        with suppress(PermissionError):  # another user's, and private
            claim = os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb")
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                claim.close()
    return index, claim
