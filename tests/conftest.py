import itertools
import secrets
from contextlib import closing

import pytest
import torch

from apex_mesh.cli.private_redis import private_redis
from apex_mesh.common.base.options import Address
from support.commands import Commands
from support.envs import Scripted
from support.rig import Rig

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def redis_url():
    with private_redis() as (_, url):
        yield url


@pytest.fixture
def rig(redis_url, tmp_path):
    with closing(Rig(Address(redis_url, run=secrets.token_hex(4)), tmp_path)) as rig:
        yield rig


@pytest.fixture
def commands(tmp_path):
    commands = Commands(tmp_path)
    yield commands
    commands.end_all()


@pytest.fixture(autouse=True)
def _start_alike():
    """Whichever tests ran before."""
    Scripted.numbers = itertools.count()
    torch.manual_seed(0)
