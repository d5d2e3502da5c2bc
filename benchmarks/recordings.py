"""Real experience of random play, recorded once and then sent again as often as needed."""

from collections.abc import Iterator
from contextlib import closing
from itertools import cycle
from pathlib import Path

import msgpack
import numpy as np

from apex_mesh.actor.collector import Collector
from apex_mesh.common.envs.batch import Start
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts
from apex_mesh.learner.configuration import survey
from apex_mesh.learner.job import Job, make_job
from apex_mesh.learner.options import Request

STEPS = 32_768
TASKS = {
    "Pong": ("env.id=ALE/Pong-v5",),
    "Ms Pac-Man": ("env.id=ALE/MsPacman-v5",),
    "8 floats": (
        *("env.id=LunarLander-v3", "run.preset=vector", "replay.batch_size=512"),
        *("actor.envs=16", "actor.segment=64", "agent.n_step=3", "replay.recency=0"),
    ),
}
"""All have batches of 512, and messages of 16 segments with 64 steps each."""
RANDOM_PLAY = "agent.epsilon=1", "network.convolutions=[]", "network.hidden=[1]"


def job_for(task: str, *settings: str) -> Job:
    return make_job(survey(Request(assignments=TASKS[task] + settings), "recording"))


def recording(task: str, folder: Path) -> list[Experience]:
    path = folder / f"{task}.recording"
    if not path.exists():
        agent = job_for(task, *RANDOM_PLAY, "network.standardize=false").agent
        size = agent.config.actor.envs
        with closing(Pool(agent.config.env, agent.task, size, Timeouts(None)).fill()) as pool:
            collector = Collector(agent, pool, np.random.default_rng(0))
            header, blobs = {"plan": "-", "actor": "-", "serial": 0, "updates": 0}, []
            for copy in pool.copies:
                pool.start(copy, Start(copy))
            while len(blobs) < STEPS // 1024:
                copies, rows, notes, _ = pool.receive(1)
                actions = collector.act(copies, rows, notes) if len(copies) else np.zeros(0)
                pool.send(copies, actions)
                if content := collector.take():
                    blobs.append(Experience(**header, **content._asdict()).encode())
        path.write_bytes(msgpack.packb(blobs))
    return [Experience.decode(blob) for blob in msgpack.unpackb(path.read_bytes())]


def one_env_each(messages: list[Experience]) -> list[Experience]:
    """The same segments, as actors with one env would send them."""
    return [
        message.model_copy(
            update={
                group: {name: column[env, None] for name, column in getattr(message, group).items()}
                for group in ("rows", "windows")
            }
        )
        for message in messages
        for env in range(len(message.rows["last"]))
    ]


def stream(messages: list[Experience], spec: str, actor: str = "recorded") -> Iterator[bytes]:
    for serial, message in enumerate(cycle(messages)):
        yield message.model_copy(update={"plan": spec, "actor": actor, "serial": serial}).encode()
