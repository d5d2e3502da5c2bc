import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from apex_mesh.common.protocol.messages import History
from apex_mesh.common.protocol.status import ActorStatus, Status
from apex_mesh.learner.reporting.history import MOST_ACTORS, MOST_POINTS, Curves
from support.commands import read_metrics
from support.parts import wait_until
from support.rig import run_with_actor


def test_curves_stay_small_and_even_and_span_the_whole_run():
    curves = Curves()
    for tick in range(20_000):
        actor = ActorStatus.model_construct(actor=f"a{tick // 100}", mean_return=1.0)
        curves.add(Status.model_construct(train_seconds=tick / 2, agent_metrics={}, fleet=[actor]))
    series = curves.series()
    seconds = series["train_seconds"]
    assert MOST_POINTS / 2 <= len(seconds) <= MOST_POINTS
    assert (seconds[0], seconds[-1]) == (0, 9999.5)
    assert np.diff(seconds).max() < 2.5 * np.diff(seconds).mean()
    actors = {name for name in series if name.startswith("actor/")}
    assert actors == {f"actor/a{number}" for number in range(200 - MOST_ACTORS, 200)}


def test_a_resumed_run_keeps_its_past_up_to_the_checkpoint(rig):
    def train_for_rows(learner, count):
        rig.train(learner, actor, until=lambda: learner.counters.updates >= 5)
        wait_until(lambda: learner.step() or len(read_metrics(rig.folder / "run")) >= count)
        return read_metrics(rig.folder / "run")

    first, actor = rig.learner(), rig.actor()
    saved = train_for_rows(first, 2)
    first.save()
    train_for_rows(first, len(saved) + 2)
    with (rig.folder / "run/metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 1')  # and here it is killed
    first.lease.release({"history": ""})

    second = rig.learner()
    assert read_metrics(rig.folder / "run") == saved
    history = History.decode(wait_until(lambda: second.step() or rig.broker.get("history")))
    assert history.series["train_seconds"][0] == saved[0]["train_seconds"]


def test_tensorboard_gets_the_same_figures(rig):
    settings = "learner.tensorboard=true", "stop.max_updates=20"
    status = run_with_actor(rig, rig.learner(*settings, opened=False))
    events = EventAccumulator(str(rig.folder / "run/tensorboard")).Reload()
    last = events.Scalars("agent/loss")[-1]
    assert (last.step, last.value) == (status.env_steps, np.float32(status.agent_metrics["loss"]))
