"""The acting loop."""

import logging
import secrets
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from statistics import fmean

from apex_mesh.actor.admission import admit
from apex_mesh.actor.runner import Runner
from apex_mesh.common.base.machine import idle_cores
from apex_mesh.common.base.process import Meter, Stop, Stopped, background
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker, Signals
from apex_mesh.common.protocol.messages import Heartbeat
from apex_mesh.common.runs.sizing import fit_copies
from apex_mesh.common.runs.spec import build_agent, fetch_spec, trusted_config
from apex_mesh.common.runs.validation import with_changes

log = logging.getLogger(__name__)
POLL_SECONDS = 0.25
HEARTBEAT_SECONDS = 0.5
IDLE_CORES = 0.4
"""With more than this unused, further copies would get their turns."""
SLACK_SECONDS = 2.0
"""How far back the actor remembers whether it mostly waits. Such an actor trains on once it has
scored for this long, since the learner's spare updates only fill a shorter pause."""


class Actor:
    """Owns the process's id, its runner and its heartbeat thread. The thread that calls `run` is
    the acting thread.
    """

    def __init__(
        self,
        broker: Broker,
        stop: Stop,
        imports: Collection[str],
        old_mark: str | None,
        most_envs: int | None = None,
        local: bool = False,
    ) -> None:
        """`old_mark` is the finished mark that this process found at its start: it is ignored."""
        self._broker, self._stop, self._imports, self._old_mark = broker, stop, imports, old_mark
        self._most_envs, self._local = most_envs, local
        # Random, since replicas share all else and a counter in Redis would repeat on restart.
        self.id = secrets.token_hex(6)
        self.runner: Runner | None = None
        self._next_poll, self._meter = 0.0, Meter()
        self._may_collect = self.run_has_finished = False
        self._rank, self._actors = 0, 1
        self._serial = self._steps = 0
        self._waited = self._slack = self._scoring = 0.0

    def run(self) -> None:
        try:
            with background(self._beat_and_rest, self._stop):
                while not self._stop.requested:
                    self.step()
        finally:
            with suppress(Stopped):
                fleet.leave(self._broker, self.id)
            if self.runner:
                self.runner.close()

    def step(self) -> None:
        if (started := time.monotonic()) >= self._next_poll:
            self._may_collect = self._poll()
            self._next_poll = time.monotonic() + self._poll_pause()
        runner = self.runner
        if runner and self._may_collect and (message := runner.message(self._serial)):
            self._broker.push(message.encode())
            self._serial, self._next_poll = self._serial + 1, 0.0
        elif runner and (self._may_collect or runner.evaluator.busy):
            starves = self._slack > 0 and self._scoring > SLACK_SECONDS
            self._steps += runner.step(self._may_collect, starves)
        else:
            self._stop.sleep(self._next_poll - time.monotonic())
        seconds = time.monotonic() - started
        self._waited += seconds * (not self._may_collect)
        self._scoring = self._scoring + seconds if runner and runner.evaluator.busy else 0
        if runner and runner.has_weights and not self._scoring:
            slack = self._slack + (-seconds if self._may_collect else seconds)
            self._slack = min(max(slack, -SLACK_SECONDS), SLACK_SECONDS)

    def _poll(self) -> bool:
        """Follow the run's keys. Returns whether to collect."""
        self._signals = signals = self._read_signals()
        if self._stop.requested or not (signals.learner and signals.plan):
            return False
        if not (runner := self._runner_for(signals.plan)):
            return False
        runner.follow(signals, self._actors)
        has_room = signals.closing or signals.queue_length < runner.config.actor.max_queue
        if may_collect := bool(has_room) and runner.follow_weights(signals, self._actors):
            runner.set_rank(self._rank, self._actors)
        return may_collect

    def _poll_pause(self) -> float:
        """The larger the fleet, the rarer its polls, so that Redis sees about as many."""
        slowdown = fleet.slowdown(self._actors)
        if not (self.runner and self._signals.learner):
            return 0.05 * slowdown
        if self._may_collect and not self.runner.rollout.idle:
            return POLL_SECONDS * slowdown
        return min(0.003 * self._actors, 0.1) * slowdown**2

    def _read_signals(self) -> Signals:
        signals = self._broker.signals()
        if signals.finished not in (None, self._old_mark):
            log.info("The run has finished.")
            self.run_has_finished = True
            self._stop.request()
        return signals

    def _runner_for(self, plan_id: str) -> Runner | None:
        if self.runner and self.runner.spec.id == plan_id:
            return self.runner
        if (spec := fetch_spec(self._broker)) is None:  # Redis has just lost its keys
            return None
        if self.runner:
            self.runner.close()
        self.runner = None
        agent = build_agent(spec, config := trusted_config(spec, self._imports))
        counts_steps = self._signals.steps_left is not None
        suitable = None if self._local else admit(spec, agent, self._stop, counts_steps)
        if (most := self._most_envs or suitable) and agent.task.vector_size <= 1:
            config = with_changes(
                config, fit_copies(config, most)
            )  # messages keep the run's layout
        self.runner = runner = Runner(self._broker, self.id, spec, agent, config)
        self.beat()
        envs, env = runner.pool.size, config.env.id
        log.info("%s serves run %r with %d envs of %s.", self.id, self._broker.run, envs, env)
        return runner

    def _beat_and_rest(self) -> None:
        self.beat()
        self._stop.sleep(HEARTBEAT_SECONDS * fleet.slowdown(self._actors))

    def beat(self) -> None:
        """Runs in a thread of its own, so that an env with slow steps does not look dead."""
        if (runner := self.runner) is None:
            return
        steps_per_second, waiting = self._meter.rates(self._steps, self._waited)
        returns, exploration = list(runner.recent_returns), runner.collector.context.exploration
        heartbeat = Heartbeat(
            actor=self.id,
            host=socket.gethostname(),
            exploration=[] if exploration is None else exploration.tolist(),
            steps_per_second=steps_per_second,
            waiting=min(1.0, waiting),
            mean_return=fmean(returns) if returns else None,
            hung=bool(runner.pool.overdue),
            has_idle_cores=idle_cores() > IDLE_CORES,
            idle=runner.rollout.idle,
            rejected_weights=runner.rejected_weights,
        )
        self._rank, self._actors = fleet.beat(self._broker, heartbeat)
        runner.set_rank(self._rank, self._actors)
