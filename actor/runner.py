"""An actor's service to one run: its agent, its envs, and the weights that they act on."""

import logging
from collections import deque
from typing import Any

import numpy as np
import torch

from apex_mesh.actor.allowance import Allowance
from apex_mesh.actor.collector import Collector
from apex_mesh.actor.downloads import Downloads
from apex_mesh.actor.evaluator import Evaluator
from apex_mesh.actor.rollout import Rollout
from apex_mesh.common.base.devices import choose_device
from apex_mesh.common.base.process import Timer
from apex_mesh.common.base.settings import Config
from apex_mesh.common.envs.batches import make_batch
from apex_mesh.common.envs.lookup import is_known
from apex_mesh.common.episodes.play import WAIT_SECONDS
from apex_mesh.common.protocol.broker import Broker, Signals
from apex_mesh.common.protocol.messages import Experience, RunSpec, Weights
from apex_mesh.common.protocol.weights import weights_bytes
from apex_mesh.common.protocol.wire import BadMessage, Blob
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.spec import load_published
from apex_mesh.common.workers.pool import Pool
from apex_mesh.common.workers.timeouts import Timeouts

log = logging.getLogger(__name__)


class Runner:
    """Owns the agent and the copies of one run. The acting thread calls it, and the heartbeat
    thread reads its figures and calls `set_rank`.
    """

    def __init__(
        self, broker: Broker, actor: str, spec: RunSpec, agent: Agent[Any], config: Config[Any]
    ) -> None:
        self._broker, self._actor, self.spec, self.config = broker, actor, spec, config
        self.agent = agent.to(choose_device(config.actor.device))
        rng = np.random.default_rng([config.run.seed, *actor.encode()])
        torch.manual_seed(int(rng.integers(2**63)))
        env, size = config.env, config.actor.envs
        self.pool = pool = Pool(env, agent.task, size, Timeouts(config.actor.hung_seconds))
        here = is_known(env) and not (env.isolate or agent.task.shows_baseline)
        pool.fill(make_batch(env, agent.task, size) if here else None, spec.start_seconds)
        self.allowance = Allowance(broker, size, spec.layout.segment_steps if pool.together else 1)
        self.collector = Collector(agent, pool, rng)
        # Only single envs step apart, and an episode that is scored in part has no end to reach.
        apart = self.collector.may_part and not (
            here or agent.task.vector_size or agent.task.agents
        )
        paced = apart and config.evaluation.max_steps is None
        self.rollout = Rollout(pool, self.collector, self.allowance, rng, paced)
        self.evaluator = Evaluator(broker, actor, agent, config, pool)
        self.recent_returns: deque[float] = deque(maxlen=20)
        self.rejected_weights, self._complaints = 0, Timer(10.0, due_now=True)
        self._downloads = Downloads(broker, weights_bytes(agent.policy))
        self._version: str | None = None
        self._updates: int | None = None
        self._steps_on_weights = self._published_steps = self._restarts_sent = 0

    @property
    def has_weights(self) -> bool:
        return self._updates is not None

    def follow_weights(self, signals: Signals, actors: int) -> bool:
        """Returns whether to act. Where old steps would be dropped, it waits for its turn."""
        fewest_steps = self.config.actor.weights_every * self.pool.size
        too_soon = self.has_weights and self._steps_on_weights < fewest_steps
        if signals.weights in (None, self._version) or too_soon:
            return self.has_weights
        blob, is_newest = self._downloads.fetch(signals.learner or "", actors)
        if blob is not None:
            self._version = signals.weights if is_newest else None  # bad weights are fetched once
            self._load(blob)
        waits = self._downloads.waits_for_turn and not self.spec.layout.has_replay
        return self.has_weights and not waits

    def close(self) -> None:
        self._downloads.close()
        self.evaluator.close()
        self.pool.close()

    def _load(self, blob: Blob) -> None:
        try:
            weights = load_published(self.agent, Weights, blob, self.spec)
        except BadMessage as error:
            self.rejected_weights += 1
            if self._complaints.due():
                log.warning("Refused the weights (%d so far): %s.", self.rejected_weights, error)
        else:
            self._version, self._updates = weights.version, weights.updates
            self._steps_on_weights, self._published_steps = 0, weights.env_steps
            self.collector.reward_unit = weights.reward_unit
            self.collector.reward_weights = weights.reward_weights
            if self.collector.level_sampler:
                self.collector.level_sampler.follow(weights.passed_levels)

    def set_rank(self, rank: int, actors: int) -> None:
        """For the steps since the weights were published, each actor counts as much as this one."""
        since = self._steps_on_weights * actors
        self.collector.explore(rank, actors, self._published_steps + since, self._updates or 0)

    def follow(self, signals: Signals, actors: int) -> None:
        self.rollout.pacing.follow(
            signals.steps_left is not None or signals.queue_length > 0, actors
        )
        self.allowance.follow(signals)
        self.evaluator.follow(signals, ~self.rollout.training)

    def step(self, may_collect: bool, learner_starves: bool) -> int:
        """Returns the number of training steps."""
        evaluator, busy = self.evaluator, self.evaluator.busy
        if busy:
            evaluator.step([self.pool] * may_collect)
        if not may_collect or (busy and evaluator.goes_first(learner_starves)):
            return 0
        steps = self.rollout.step(0 if busy else WAIT_SECONDS, evaluator.borrow)
        self._steps_on_weights += steps
        return steps

    def message(self, serial: int) -> Experience | None:
        if (collected := self.collector.take()) is None:
            return None
        self.recent_returns.extend(collected.returns)
        restarts = sum(pool.restarts.count for pool in (self.pool, self.evaluator.pool) if pool)
        env_restarts, self._restarts_sent = restarts - self._restarts_sent, restarts
        # Not validated here: the learner does that, and counts what it refuses.
        return Experience.model_construct(
            plan=self.spec.id,
            actor=self._actor,
            serial=serial,
            updates=self._updates,
            env_restarts=env_restarts,
            **collected._asdict(),
        )
