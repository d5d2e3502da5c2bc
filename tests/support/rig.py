"""A learner and actors in one thread, stepped by hand over a real Redis."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from apex_mesh.actor.loop import Actor
from apex_mesh.common.base.process import Stop, Stopped
from apex_mesh.common.protocol.broker import Broker
from apex_mesh.common.protocol.status import Counters
from apex_mesh.common.workers.examination import Findings, examine
from apex_mesh.learner.configuration import survey
from apex_mesh.learner.job import make_job
from apex_mesh.learner.loop import Learner
from apex_mesh.learner.options import Request
from apex_mesh.learner.saving.checkpoints import occupy
from support.parts import env_id, task_for

IMPORTS = (
    *(f"support.{name}" for name in ("envs", "slow", "scored", "shapes", "brittle", "misleading")),
    "support.plants",
    "support.hazards",
    "support.limited",
    "gymnasium.wrappers",
)
SMALL = (
    "run.preset=vector",
    "learner.prefetch=0",
    "network.hidden=[16]",
    "actor.envs=2",
    "actor.segment=8",
    "replay.warmup=32",
    "replay.batch_size=16",
    "replay.samples_per_insert=4",
    "evaluation.episodes=2",
)


def take_in(learner):
    learner.intake.drain.step()
    learner.intake.count()


def scores(learner):
    saved = learner.evaluator.saved
    return saved.scores if saved else {}


def publish(learner, updates):
    learner.publisher.publish(learner.publisher.copy(Counters(updates=updates)))


def run_with_actor(rig, learner):
    actor = rig.actor()
    with ThreadPoolExecutor(1) as threads:
        acting = threads.submit(actor.run)
        acting.add_done_callback(lambda _: learner.stop.request())
        try:
            return learner.run()
        finally:
            actor.stop.request()
            with suppress(Stopped):
                acting.result()


class Rig:
    def __init__(self, address, folder):
        self.address, self.folder, self.imports = address, folder, IMPORTS
        self.broker, self._actors = Broker(address, Stop()), []

    def close(self):
        for actor in self._actors:
            if actor.runner:
                actor.runner.close()

    def learner(self, *assignments, env="Scripted", folder="run", opened=True, examined=False):
        flags = {"env.id": env_id(env)}
        request = Request(self.folder / folder, None, SMALL + assignments, flags)
        # These envs are cheap, so no worker is started to measure them.
        meet = examine if examined else lambda env, *_: Findings(task_for(env), {})
        found = survey(request, self.address.run, meet)
        learner = self.learner_for(make_job(found))
        if opened:
            learner.open()
            self.hold_lease()
        return learner

    def learner_for(self, job):
        stop = Stop()
        with occupy(job.folder):
            learner = Learner(job, Broker(self.address, stop), stop)
        learner.stop, learner.job = stop, job
        return learner

    def actor(self, imports=None, most_envs=None, local=True):
        stop = Stop()
        broker = Broker(self.address, stop)
        actor = Actor(
            broker,
            stop,
            self.imports if imports is None else imports,
            broker.signals().finished,
            most_envs,
            local,
        )
        self._actors.append(actor)
        actor.stop, actor.id = stop, f"{len(self._actors):012x}"  # the id seeds all that it draws
        return actor

    def hold_lease(self):
        """No thread renews it here, and a slow machine must not let it lapse."""
        self.broker.call(lambda client: client.persist(self.broker.key("learner")))

    def queue_length(self):
        return self.broker.signals().queue_length

    def send_one(self, actor):
        before = self.queue_length()
        for _ in range(20_000):
            self.hold_lease()
            actor.step()
            if self.queue_length() > before:
                return
        raise AssertionError("the actor sent nothing")

    def train(self, learner, actor, until):
        for _ in range(20_000):
            if until():
                return
            if learner.intake.store.can_sample():
                learner.step()
            else:
                self.send_one(actor)
                take_in(learner)
        raise AssertionError("training never got there")
