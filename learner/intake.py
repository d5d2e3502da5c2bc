"""Takes experience in, and counts what has arrived."""

import logging
from collections import deque
from statistics import median

import numpy as np

from apex_mesh.common.base.errors import diverged
from apex_mesh.common.base.process import Timer
from apex_mesh.common.envs.curriculum import CurriculumTracker
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.messages import Experience
from apex_mesh.common.protocol.status import RECENT_EPISODES, Counters
from apex_mesh.common.protocol.wire import Arrays, BadMessage, NotFinite
from apex_mesh.learner.job import Job
from apex_mesh.learner.multipliers import Multipliers
from apex_mesh.learner.saving.checkpoints import RecentEpisodes
from apex_mesh.learner.trust import TrustRegion
from apex_mesh.replay.drain import Drain
from apex_mesh.replay.gradient_queue import GradientQueue
from apex_mesh.replay.rate_limited import RateLimitedReplay
from apex_mesh.replay.rollouts import Rollouts
from apex_mesh.replay.store import Store

log = logging.getLogger(__name__)
MOST_BAD_GRADIENTS = 100


class Intake:
    """Owns the store, the drain that fills it, and every counter that is about experience.

    The replay thread repeats `drain.step`. Only the training thread calls `count`.
    """

    def __init__(
        self,
        job: Job,
        broker: Broker,
        counters: Counters,
        serials: dict[str, int],
        recent: RecentEpisodes,
        multipliers: Arrays | None = None,
    ) -> None:
        self._config, self._layout, self._counters = job.config, job.spec.layout, counters
        self._agent = job.agent
        self.store: Store = GradientQueue(job.config.learner.max_lag)
        seed = job.config.run.seed + counters.updates
        if self._layout.rounds:
            self.store = Rollouts(self._layout, job.config.learner.max_lag, seed, counters.updates)
        elif self._layout.has_replay:
            replay, ratios = job.config.replay, job.config.ratio_range
            self.store = RateLimitedReplay(self._layout, replay, seed, job.agent.batches, ratios)
        self.store.stale_messages = counters.stale_messages
        self.store.rejected_priorities = counters.rejected_priorities
        self.drain = Drain(broker, job.spec, self.store, serials, job.agent.input_range is not None)
        self.multipliers = Multipliers(job.config.run.constraints, counters, multipliers or {})
        run, cautious = job.config.run, getattr(job.config.agent, "sluggish", False)
        is_bound = job.agent.task.correction and not run.init_from
        is_bound = is_bound and (cautious or not run.constraints)
        self._trust = TrustRegion(counters, cautious) if is_bound else None
        self._follow_trust([])
        self._curriculum = CurriculumTracker(job.agent.task.levels, job.config.curriculum)
        self._complaints, self._bad_gradients = Timer(10.0, due_now=True), 0
        self.has_begun = False
        """Whether any message for this run has come, even a faulty one."""
        self.recent_returns = deque(recent.returns, RECENT_EPISODES)
        self.recent_info = deque(recent.info_totals, RECENT_EPISODES)
        self.recent_successes = deque(recent.successes, 200)
        self.weight_lags: dict[str, int] = {}
        """For each actor, how many updates old the weights of its latest message were."""

    def count(self) -> None:
        """Bring the counters up to date with the drain's receipts."""
        counters, receipts = self._counters, self.drain.receipts
        for _ in range(len(receipts)):
            stored, error, lost, ours = receipts.popleft()
            self.has_begun |= ours
            counters.lost_messages += lost
            if stored:
                self._count_experience(stored)
            elif error:
                self._count_refusal(error)
            else:
                counters.duplicate_messages += 1
        counters.stale_messages = self.store.stale_messages
        counters.rejected_priorities = self.store.rejected_priorities

    def recent_episodes(self) -> RecentEpisodes:
        return RecentEpisodes(
            returns=list(self.recent_returns),
            successes=list(self.recent_successes),
            info_totals=list(self.recent_info),
        )

    def _count_experience(self, message: Experience) -> None:
        counters, self._bad_gradients = self._counters, 0
        counters.env_steps += int(self._layout.transitions(message.rows["last"]).sum())
        sizes, rows = self._agent.reward_sizes, self._layout.new_rows(message.rows)
        sizes.add(rows, counters.env_steps)
        if seen := self._agent.input_range:
            self._agent.input_range = seen.including(message.rows)
        if self._config.run.constraints:
            first = self._layout.new_rows({"first": message.rows["last"][:, :-1]})
            self.multipliers.add(sizes.for_learning(rows, 1) | first, message)
        if self._config.env.normalize_rewards:
            counters.reward_unit, counters.nonzero_rewards = sizes.unit, sizes.count
        counters.episodes += len(message.returns)
        counters.env_restarts += message.env_restarts
        counters.successes += sum(message.successes)
        self.recent_returns.extend(message.returns)
        self._follow_trust(message.returns)
        if message.returns:
            loss = np.array(median(self.recent_returns) - min(message.returns))
            loss = sizes.narrow(loss)  # or one outlier would prevent every proof
            counters.largest_loss = max(counters.largest_loss, float(loss))
        self.recent_info.extend(message.info_totals)
        self.recent_successes.extend(message.successes)
        self.weight_lags[message.actor] = max(0, counters.updates - message.updates)
        if len(self.weight_lags) > len(self.drain.serials):
            self.weight_lags = {
                a: n for a, n in self.weight_lags.items() if a in self.drain.serials
            }
        if message.results:
            for level in self._curriculum.newly_passed(message.results, counters.passed_levels):
                log.info("Passed the level %r.", level)
                counters.passed_levels += (level,)

    def _follow_trust(self, returns: list[float]) -> None:
        """First weights have had their trial. Constraints may ask for a lower return, so they lift
        the bound too, unless actions show late.
        """
        if self._trust:
            self._trust.add(returns)
            self._agent.trusted_reach = self._counters.reach

    def _count_refusal(self, error: BadMessage) -> None:
        self._counters.rejected_messages += 1
        self._bad_gradients += isinstance(error, NotFinite) and bool(self._layout.gradients)
        if self._bad_gradients >= MOST_BAD_GRADIENTS:
            raise diverged(f"{MOST_BAD_GRADIENTS} gradients in a row were not finite")
        if self._complaints.due():
            log.warning(
                "Refused a message (%d so far): %s.", self._counters.rejected_messages, error
            )
