"""Small integers that no two live envs on this machine share, for their ports or folders."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from apex_mesh.common.base.platforms import IS_UNIX, try_lock

LOCKS = Path("/tmp/apex-mesh-env-index")
"""Not under TMPDIR, which differs between the users and the jobs that share a machine's ports."""


def claim_indices(wanted: int) -> tuple[int, ExitStack]:
    """The first of the lowest `wanted` in a row that are free, and what holds them until it is
    closed or the process dies.
    """
    if not IS_UNIX:  # there one copy plays at a time
        return 0, ExitStack()
    with suppress(FileExistsError):
        LOCKS.mkdir()
        LOCKS.chmod(0o1777)
    claim, first, index = ExitStack(), 0, 0
    while index < first + wanted:
        if not _lock(LOCKS / str(index), claim):
            claim.close()
            first = index + 1
        index += 1
    return first, claim


def _lock(path: Path, claim: ExitStack) -> bool:
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
    try:
        claim.callback(os.close, file := os.open(path, os.O_RDONLY | os.O_NOFOLLOW))
    except PermissionError:
        return False
    return try_lock(file) is not False
