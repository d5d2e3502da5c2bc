"""Sampling, ingest and publishing, each alone in one thread."""

import io
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from cpprb import PrioritizedReplayBuffer
from harness import Result
from recordings import job_for, recording, stream

from apex_mesh.cli.private_redis import private_redis
from apex_mesh.common.base.options import Address
from apex_mesh.common.base.process import Stop
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Experience, Weights
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.spec import load_published
from apex_mesh.learner.intake import Intake
from apex_mesh.learner.lease import Lease
from apex_mesh.learner.publishing import Publisher, params
from apex_mesh.learner.saving.checkpoints import RecentEpisodes
from apex_mesh.learner.training.batches import BatchLoader
from apex_mesh.replay.rate_limited import RateLimitedReplay

BATCH = 512
ROUNDS, ROUND_SECONDS = 7, 0.4
CAPACITIES = {"8 floats": 1_000_000, "Pong": 500_000, "Ms Pac-Man": 500_000}


def seconds_per_call(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a drift in the machine's speed meets them all."""

    def one_round(call: Callable[[], object]) -> float:
        started, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < ROUND_SECONDS:
            call()
            count += 1
        return elapsed / count

    rounds = [[one_round(call) for call in calls] for _ in range(ROUNDS)]
    return [median(column) for column in zip(*rounds, strict=True)]


def unpaced(task: str) -> tuple[Agent[Any], RateLimitedReplay]:
    agent = job_for(
        task, f"replay.capacity={CAPACITIES[task]}", "replay.samples_per_insert=0"
    ).agent
    return agent, RateLimitedReplay(agent.layout(), agent.config.replay, seed=0)


def full_cpprb(agent: Agent[Any], messages: list[Experience]) -> PrioritizedReplayBuffer:
    """It sums n-step returns as data is added, so to sample them is to read one more column.

    Images get its stack compression, and one-step transitions, since that works with no others.
    """
    capacity, frames, seen = agent.config.replay.capacity, agent.window.history + 1, agent.task.view
    obs = {"shape": (*seen.shape, frames) if frames > 1 else seen.shape, "dtype": seen.dtype}
    columns = {"obs": obs, "act": {"dtype": np.int32}, "rew": {}, "done": {}, "discounts": {}}
    sharing = {"next_of": "obs", "stack_compress": "obs"} if frames > 1 else {}
    buffer = PrioritizedReplayBuffer(
        capacity, columns if sharing else columns | {"next_obs": obs}, **sharing
    )
    segments = cycle(segment for message in messages for segment in message.rows["obs"])
    for segment in islice(segments, -(-capacity // 64)):
        stacks = np.lib.stride_tricks.sliding_window_view(segment, frames, axis=0)
        stacks = stacks if sharing else segment
        rest = dict.fromkeys(columns.keys() - {"obs"}, np.zeros(64))
        buffer.add(obs=stacks[:64], next_obs=stacks[1:65], **rest)
    return buffer


def sampling(task: str, folder: Path) -> Result:
    """From the draw to a batch that an update can take, and the priorities back."""
    (agent, replay), messages = unpaced(task), recording(task, folder)
    for message in islice(cycle(messages), CAPACITIES[task] // 1024 + 1):
        replay.add(message.model_copy(update={"windows": {}}))  # with equal priorities, as the peer
    loader, peer = (
        BatchLoader(agent, replay, Counters(), threads=0, held=1),
        full_cpprb(agent, messages),
    )
    priorities = cycle(np.random.default_rng(0).exponential(size=(100, BATCH)).astype(np.float32))

    def ours() -> None:
        buffer = loader.take()
        assert buffer
        loader.give_back(buffer, next(priorities))

    def theirs() -> None:
        peer.update_priorities(peer.sample(BATCH)["indexes"], next(priorities))

    own, other = (round(BATCH / seconds) for seconds in seconds_per_call(ours, theirs))
    return {
        "Samples/s": own,
        "cpprb": other,
        "Ratio": round(own / other, 2),
        "Our replay, MB": round(replay.memory.nbytes / 1e6),
    }


def ingest(task: str, folder: Path) -> Result:
    """The replay thread's own code and the counting, on a list that is filled beforehand."""
    job = job_for(task, f"replay.capacity={CAPACITIES[task]}", "replay.samples_per_insert=0")
    blobs = list(islice(stream(recording(task, folder), job.spec.id), CAPACITIES[task] // 1024))
    with private_redis() as (_, url):
        broker, counters = Broker(Address(url), Stop()), Counters()
        for blob in blobs:
            broker.push(blob)
        intake = Intake(job, broker, counters, {}, RecentEpisodes())
        intake.store.stats()  # builds the replay
        started = time.perf_counter()
        while broker.queue_length():
            intake.drain.step()
            intake.count()
        seconds = time.perf_counter() - started
    assert counters.rejected_messages == 0
    return {
        "Transitions/s": round(counters.env_steps / seconds),
        "Bytes each on the wire": round(sum(map(len, blobs)) / counters.env_steps),
    }


def publishing(task: str, folder: Path) -> Result:
    """The paper's network, beside `torch.save` and `torch.load` through the same Redis."""
    job = job_for(task, "run.preset=paper")
    agent = job.agent
    with private_redis() as (_, url):
        broker = Broker(Address(url), Stop())
        publisher = Publisher(job, broker, lease := Lease(broker), Counters())
        snapshot = publisher.copy(Counters())

        def save() -> None:
            torch.save(agent.policy.state_dict(), file := io.BytesIO())
            broker.call(lambda client: client.set(broker.key("evaluation"), file.getvalue()))

        calls = {
            "Pause in the updates, ms": lambda: publisher.copy(Counters()),
            "Publish": lambda: lease.write(params(publisher.weights(snapshot))),
            "torch.save": save,
            "Fetch": lambda: load_published(agent, Weights, broker.get("params") or b"", job.spec),
            "torch.load": lambda: agent.policy.load_state_dict(
                torch.load(io.BytesIO(broker.get("evaluation") or b""))
            ),
        }
        times = zip(calls, seconds_per_call(*calls.values()), strict=True)
        size = {"MB": round(len(broker.get("params") or b"") / 1e6, 1)}
    return size | {name: round(1000 * seconds, 1) for name, seconds in times}
