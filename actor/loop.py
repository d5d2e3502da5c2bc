"""The acting loop."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from apex_mesh.actor.admission import require_same_env, require_same_version
from apex_mesh.actor.runner import Runner
from apex_mesh.actor.watchdog import LEAST_SECONDS, Watchdog
from apex_mesh.common.base.errors import RunError
from apex_mesh.common.base.process import Meter, Stop, Stopped, Timer, background
from apex_mesh.common.base.settings import EnvSettings
from apex_mesh.common.envs.failures import EnvFailure
from apex_mesh.common.envs.patience import SURE_SECONDS
from apex_mesh.common.envs.restarts import Restarts
from apex_mesh.common.protocol import fleet
from apex_mesh.common.protocol.broker import Broker, Signals
from apex_mesh.common.protocol.messages import Experience, Heartbeat, RunSpec
from apex_mesh.common.rl.agent import Agent
from apex_mesh.common.runs.sizing import USUAL_MOST_COPIES, fit_copies
from apex_mesh.common.runs.spec import SAME_CODE, build_agent, fetch_spec, trusted_config
from apex_mesh.common.runs.validation import with_changes

log = logging.getLogger(__name__)
POLL_SECONDS = 0.25
HEARTBEAT_SECONDS = 0.5


def pause_seconds(actors: int) -> float:
    """While the queue is full. The larger the fleet, the rarer its polls, so Redis sees as many."""
    return min(0.003 * actors, 0.1) * fleet.slowdown(actors) ** 2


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
        after_failure: bool = False,
        local: bool = False,
    ) -> None:
        """`old_mark` is the finished mark that this process found at its start: it is ignored.

        `after_failure` says that an env has ended the process that this one replaces.
        """
        self._broker, self._stop, self._imports, self._old_mark = broker, stop, imports, old_mark
        self._most_envs, self._local, self._admitted = most_envs, local, ""
        # Random, since replicas share all else and a counter in Redis would repeat on restart.
        self.id = secrets.token_hex(6)
        self.runner: Runner | None = None
        self._polls, self._meter = Timer(POLL_SECONDS), Meter()
        self.watchdog, self._folder = Watchdog(), Path.cwd()
        self._restarts, self._restarts_sent = Restarts(int(after_failure)), 0
        self._env: EnvSettings | None = None
        self._may_collect = self.run_has_finished = False
        self._rank, self._actors = 0, 1
        self._serial = self._steps = 0
        self._waited = 0.0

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
        try:
            self._step()
        except EnvFailure as failure:
            self._start_over(failure)

    def _step(self) -> None:
        if not self._may_collect or self._polls.due():
            self._may_collect = self._poll()
        if self.runner and self._may_collect:
            restarts = self._restarts.count - self._restarts_sent
            if message := self.runner.message(self._serial, restarts):
                self._broker.push(message.encode())
                self._serial, self._restarts_sent = self._serial + 1, self._restarts.count
                self._may_collect = False
            else:
                self._steps += self.runner.step()
                self._may_collect = not self.runner.rollout.idle  # then it looks for work at once

    def _start_over(self, failure: EnvFailure) -> None:
        """After a failure in this process. The next runner's envs get workers, if they can."""
        runner, self.runner, self._may_collect = self.runner, None, False
        if runner and runner.recent_returns:
            self._restarts.note_success(0)
        delay = self._restarts.note(
            0, failure, runner.steps // runner.rollout.size if runner else 0
        )
        if runner:
            runner.close()
        self._restarts.give_up_on([0], failure)
        self._stop.sleep(delay)

    def _poll(self) -> bool:
        """Follow the run's keys. Returns whether to collect, and otherwise pauses briefly."""
        signals = self._read_signals()
        if self._stop.requested:
            return False
        if signals.learner and signals.plan and (runner := self._runner_for(signals.plan)):
            runner.allowance.follow(signals)
            runner.rollout.evaluate(signals, self._check_stop)
            has_room = signals.closing or signals.queue_length < runner.config.actor.max_queue
            if has_room and runner.follow_weights(signals, self._actors):
                runner.set_rank(self._rank, self._actors)
                return True
        started = time.monotonic()
        self._stop.sleep(
            pause_seconds(self._actors) if signals.learner else 0.05 * fleet.slowdown(self._actors)
        )
        self._waited += time.monotonic() - started
        return False

    def _read_signals(self) -> Signals:
        signals = self._broker.signals()
        if signals.finished not in (None, self._old_mark):
            log.info("The run has finished.")
            self.run_has_finished = True
            self._stop.request()
        return signals

    def _check_stop(self) -> None:
        """Lets a long evaluation end with the process or the run."""
        if self._polls.due():
            self._read_signals()
        if self._stop.requested:
            raise Stopped

    def _runner_for(self, plan_id: str) -> Runner | None:
        if self.runner and self.runner.spec.id == plan_id:
            return self.runner
        if (spec := fetch_spec(self._broker)) is None:  # Redis has just lost its keys
            return None
        if spec.experience_format < Experience.FORMAT:
            raise RunError("The learner is of an older release than this actor. Upgrade it.")
        if self.runner:
            self.runner.close()
        self.runner = None
        agent = self._agent_for(spec)  # its messages keep the run's layout
        config = agent.config
        if self._most_envs:
            config = with_changes(config, fit_copies(config, self._most_envs))
        if self._env not in (None, config.env):  # the failures were another env's
            self._restarts, self._restarts_sent = Restarts(), 0
        self._env, hung_seconds = config.env, config.actor.hung_seconds
        self.watchdog.expect(
            hung_seconds, SURE_SECONDS if agent.task.vector_size else LEAST_SECONDS
        )
        if self._restarts.count and not (config.env.isolate or agent.task.vector_size):
            copies = min(config.actor.envs, USUAL_MOST_COPIES)
            config = with_changes(config, {"env": {"isolate": True}, "actor": {"envs": copies}})
        os.chdir(self._folder)  # an earlier env may have left it
        with self.watchdog.starting():
            self.runner = runner = Runner(
                self._broker, self.id, spec, agent, config, self.watchdog, self._restarts
            )
        self.beat()
        envs, env = runner.rollout.size, config.env.id
        log.info("%s serves run %r with %d envs of %s.", self.id, self._broker.run, envs, env)
        return runner

    def _agent_for(self, spec: RunSpec) -> Agent[Any]:
        """An actor that is yet to be admitted to this run must have the learner's code."""
        if origin := spec.id != self._admitted and not self._local and spec.config.get(SAME_CODE):
            require_same_version(origin)
        agent = build_agent(spec, trusted_config(spec, self._imports))
        if origin:
            require_same_env(origin, agent.config, agent.task, self._stop)
        self._admitted = spec.id
        return agent

    def _beat_and_rest(self) -> None:
        self.beat()
        self._polls.seconds = POLL_SECONDS * fleet.slowdown(self._actors)
        self._stop.sleep(HEARTBEAT_SECONDS * fleet.slowdown(self._actors))

    def beat(self) -> None:
        """Runs in a thread of its own, so that an env with slow steps does not look dead."""
        if (runner := self.runner) is None:
            self.watchdog.check()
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
            hung=runner.rollout.beat(),
            idle=runner.rollout.idle,
            rejected_weights=runner.rejected_weights,
        )
        self._rank, self._actors = fleet.beat(self._broker, heartbeat)
        runner.set_rank(self._rank, self._actors)
