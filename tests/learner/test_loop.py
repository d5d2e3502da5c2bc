from threading import Event

import numpy as np
import pytest
import torch

from apex_mesh import load_policy
from apex_mesh.actor.segments import SegmentWriter
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.runs.folder import RunFolder
from apex_mesh.learner import lease
from apex_mesh.learner.saving import saver
from apex_mesh.learner.saving.checkpoints import load_checkpoint, save_checkpoint
from apex_mesh.learner.training.trainer import MAX_SKIPS_IN_A_ROW
from support.commands import read_summary
from support.parts import DEVICES, needs_gpu
from support.rig import publish, run_with_actor, take_in


def published(rig, key="params"):
    return Weights.decode(rig.broker.get(key))


def test_weights_are_published_from_the_start_and_then_on_schedule(rig):
    learner, actor = rig.learner("learner.publish_every=7"), rig.actor()
    assert published(rig).updates == 0
    rig.train(learner, actor, until=lambda: learner.counters.updates == 20)
    assert published(rig).updates == 14
    rig.train(learner, actor, until=lambda: learner.counters.updates == 21)
    for name, tensor in learner.agent.policy.state_dict().items():
        np.testing.assert_array_equal(published(rig).state_dict[name], tensor.cpu())


@pytest.mark.parametrize(("save", "warm_up"), [("true", 0), ("false", 32)])
def test_after_a_resume_the_ratio_holds_and_only_an_unsaved_replay_warms_up(rig, save, warm_up):
    first, actor = rig.learner(f"replay.save={save}"), rig.actor()
    rig.train(first, actor, until=lambda: first.counters.updates == 50)
    first.save()
    first.lease.release({})
    second = rig.learner()
    assert second.counters == first.counters
    assert second.agent.optimizer.steps == 50
    assert second.intake.store.memory.size == (0 if warm_up else first.counters.env_steps)
    rig.train(second, actor, until=lambda: second.counters.updates == 150)
    new_steps = second.counters.env_steps - first.counters.env_steps
    assert 100 * 16 / (new_steps - warm_up) == pytest.approx(4, rel=0.05)


def test_what_a_killed_learner_took_in_since_its_checkpoint_is_counted_as_lost(rig):
    first, actor = rig.learner("replay.samples_per_insert=0"), rig.actor()
    for messages in range(3):
        rig.send_one(actor)
        take_in(first)
        if messages == 0:
            first.save()
    first.lease.release({})
    second = rig.learner("replay.warmup=1", "replay.samples_per_insert=0")
    second.step()
    second.step()
    assert second.counters.train_seconds > 0, "it learns from the saved replay, so time passes"
    rig.send_one(actor)
    take_in(second)
    assert second.counters.lost_messages == 2


def test_updates_go_on_while_a_save_waits_for_the_disk(rig, monkeypatch):
    learner, actor, disk = rig.learner("learner.checkpoint_seconds=0.01"), rig.actor(), Event()
    monkeypatch.setattr(saver, "save_checkpoint", lambda *a: disk.wait() and save_checkpoint(*a))
    try:
        rig.train(learner, actor, until=lambda: learner.counters.updates == 50)
        assert not RunFolder(rig.folder / "run").checkpoint_paths()
    finally:
        disk.set()
    learner.save()
    assert load_checkpoint(RunFolder(rig.folder / "run")).counters.updates == 50


@pytest.mark.parametrize(
    ("limit", "counter", "slack"),
    [
        ("max_updates=30", "updates", 0),
        ("max_steps=300", "env_steps", 0),
        ("max_episodes=40", "episodes", 0),
        ("max_seconds=0.3", "train_seconds", 5),
        ("target_return=5", "best_return", 0),
    ],
)
def test_each_stop_condition_finishes_the_run(rig, limit, counter, slack):
    run_with_actor(rig, rig.learner(f"stop.{limit}", env="Constant", opened=False))
    summary, value = read_summary(rig.folder / "run"), float(limit.partition("=")[2])
    assert summary["state"] == "finished"
    assert value <= summary[counter] <= value + slack
    assert summary["reached_target"] == (counter == "best_return")
    assert rig.broker.signals().finished
    assert load_policy(rig.folder / "run").act(np.ones(1)) in (0, 1)


def test_a_dead_drain_thread_ends_the_run_with_its_error(rig, monkeypatch):
    learner = rig.learner(opened=False)
    wait_for_room = learner.intake.store.wait_for_room

    def fail_later(seconds):
        return wait_for_room(seconds) if learner.counters.updates < 10 else 1 / 0

    monkeypatch.setattr(learner.intake.store, "wait_for_room", fail_later)
    with pytest.raises(ZeroDivisionError):
        run_with_actor(rig, learner)
    assert load_checkpoint(RunFolder(rig.folder / "run")).counters.updates >= 10
    assert read_summary(rig.folder / "run")["state"] == "failed"
    assert not rig.broker.signals().finished


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_time_limit_ends_a_run_whose_messages_are_all_refused(rig, monkeypatch):
    def spoilt(rows):
        return rows | {"reward": rows["reward"] * np.nan}

    take = SegmentWriter.take
    monkeypatch.setattr("apex_mesh.actor.collector.SegmentWriter.take", lambda *a: spoilt(take(*a)))
    settings = "stop.max_seconds=0.2", "env.kwargs.length=-1"
    status = run_with_actor(rig, rig.learner(*settings, env="Constant", opened=False))
    assert (status.state, status.env_steps, status.lost_messages) == ("finished", 0, 0)
    assert status.rejected_messages > 0
    assert RunFolder(rig.folder / "run").checkpoint_paths() == []


def test_weights_that_are_not_finite_are_neither_published_nor_saved(rig):
    learner = rig.learner()
    with torch.no_grad():
        next(learner.agent.policy.parameters())[0] = torch.nan
    for write in learner.save, lambda: publish(learner, 9):
        with pytest.raises(RunError, match="diverged"):
            write()
    assert published(rig).updates == 0
    assert RunFolder(rig.folder / "run").checkpoint_paths() == []


def test_one_learner_at_a_time_writes(rig, monkeypatch):
    first, second = rig.learner(), rig.learner(folder="other", opened=False)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    with pytest.raises(ConfigError, match="has a live learner"):
        second.open()
    first.lease.renew()  # and then it falls silent
    second.open()
    rig.hold_lease()
    with pytest.raises(RunError, match="taken over"):
        publish(first, 5)
    first.lease.release({"finished": "x"})
    assert published(rig).version == f"{second.lease.id}-0"
    assert rig.broker.signals().finished is None


def test_it_republishes_when_redis_has_lost_its_keys(rig):
    learner = rig.learner()
    publish(learner, 7)
    before = rig.broker.signals()
    rig.broker.call(lambda client: client.delete(*client.keys(f"apex:{rig.address.run}:*")))
    learner.lease.renew()
    assert rig.broker.signals() == before
    assert published(rig).updates == 7


def test_checkpoints_are_written_while_it_runs(rig):
    learner = rig.learner("learner.checkpoint_seconds=0.01", "learner.checkpoints_kept=2")
    folder = RunFolder(rig.folder / "run")
    rig.train(learner, rig.actor(), until=lambda: any(folder.checkpoints.glob("*[3-9].checkpoint")))
    learner.save()
    assert len(folder.checkpoint_paths()) == 2


def test_bad_gradients_are_counted_until_too_many_come_in_a_row(rig):
    learner, actor = rig.learner(), rig.actor()
    factors = iter([torch.nan] * 3 + [1] + [torch.nan] * 1000)
    step = learner.agent.optimizer.step
    learner.agent.optimizer.step = lambda loss: step(loss * next(factors))
    with pytest.raises(RunError, match="diverged"):
        rig.train(learner, actor, until=lambda: False)
    counters = learner.counters
    assert counters.skipped_updates == counters.updates - 1 == 3 + MAX_SKIPS_IN_A_ROW


@pytest.mark.parametrize("device", DEVICES)
def test_with_prefetching_it_learns_publishes_saves_and_holds_the_ratio(rig, device):
    devices = (f"run.device={device}",)
    pixels = "network.convolutions=[[8, 6, 6]]", "network.frames=2", "agent.gamma=0"
    threads = "learner.prefetch=3", "learner.checkpoint_seconds=0.05", "evaluation.every=300"
    settings = *devices, *pixels, *threads, "stop.target_return=6", "stop.max_updates=5000"
    status = run_with_actor(rig, rig.learner(*settings, env="Picture", opened=False))
    assert (status.reached_target, status.skipped_updates) == (True, 0)
    assert status.samples_per_insert == pytest.approx(4, rel=0.1)
    saved = load_checkpoint(RunFolder(rig.folder / "run"))
    assert saved.agent["optimizer.steps"] == saved.counters.updates == status.updates
    assert int(RunFolder(rig.folder / "run").checkpoint_paths()[-1].stem) > 1


@needs_gpu
def test_a_run_moves_between_a_gpu_and_the_cpu(rig):
    for device, updates in ("auto", 600), ("cpu", 700), ("cuda", 800):
        settings = f"run.device={device}", f"stop.max_updates={updates}", "agent.gamma=0"
        status = run_with_actor(rig, rig.learner(*settings, env="Masked", opened=False))
        assert (status.device, status.updates) == (device.replace("auto", "cuda"), updates)
    assert load_policy(rig.folder / "run").act(0, {"action_mask": [1, 1, 0]}) == -1
