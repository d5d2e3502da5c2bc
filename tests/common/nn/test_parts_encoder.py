import numpy as np
import pytest
import torch
from gymnasium import spaces

from apex_mesh.cli.export.command import export_policy
from apex_mesh.common.base.settings import NetworkSettings
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.protocol.wire import NotFinite
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.learner.options import Request
from support.parts import filled_replay, make_agent, prepare_job, train
from support.rig import run_with_actor

CAMERA = "support.shapes:CameraAndSwitch"
CONVOLUTIONS = "network.convolutions=[[8,8,4],[8,4,2]]"
MIXED = spaces.Dict(
    a=spaces.MultiDiscrete([2, 3]),
    b=spaces.Box(0, 255, (33, 35), np.uint8),
    c=spaces.Tuple([spaces.Box(0, 9, (1, 40, 40)), spaces.Box(-1, 1, (48, 40))]),
)


@pytest.fixture
def task():
    MIXED.seed(0)
    return TaskSpec(MIXED, spaces.Discrete(2)).with_parts()


def test_packed_bytes_and_flattened_floats_give_the_same_features_and_all_inputs_count(task):
    assert [part.is_image for part in task.parts.parts] == [False, True, True, False]
    torch.manual_seed(0)
    torso = Torso(task, NetworkSettings(convolutions=((16, 8, 4), (16, 4, 2))))
    seen = [MIXED.sample() for _ in range(8)]
    packed = torch.tensor(np.stack([[task.parts.pack(one)] for one in seen]))
    flat = torch.tensor(np.stack([[spaces.flatten(MIXED, one)] for one in seen])).float()
    torso.fit(packed)
    torch.testing.assert_close(torso(packed), torso(flat))
    torch.testing.assert_close(torso(packed[:1]), torso(flat[:1]))
    table = slice(5 + 33 * 35, None)  # bytes have no gradient
    (slopes,) = torch.autograd.grad(torso(flat.requires_grad_()).square().sum(), flat)
    assert slopes[:, 0, table].any(0).all()
    flat = flat.detach()
    changed = flat.clone()
    changed[:, 0, table.start - 1] = 255 - flat[:, 0, table.start - 1]
    assert not torch.equal(torso(changed), torso(flat)), "the image's last corner"


def test_nan_beside_an_image_is_refused(task):
    (seen := MIXED.sample())["c"][1][3, 3] = np.nan
    with pytest.raises(NotFinite):
        task.observation.check("obs", task.parts.pack(seen)[None], 1)


def test_the_image_is_stored_compressed():
    replay = filled_replay(make_agent(CAMERA, CONVOLUTIONS, "replay.capacity=1000"), 4)
    assert replay.nbytes / replay.size < 64 * 64 * 3 / 2


@pytest.mark.parametrize("name", ["dqn", "rainbow", "r2d2", "sac", "a3c", "offpolicy-ac"])
def test_agents_update_on_parts(name):
    settings = f"agent.name={name}", CONVOLUTIONS, "replay.batch_size=4", "network.frames=2"
    agent = make_agent(CAMERA, *settings, "actor.envs=2", "replay.capacity=2000")
    assert agent.task.by_part
    assert all(value.isfinite() for value in train(agent, 2, messages=2).metrics.values())


@pytest.mark.parametrize(("agent", "preset"), [("apex", "pixels"), ("rlsvi", "vector")])
def test_the_preset_follows_the_image(tmp_path, agent, preset):
    job = prepare_job(Request(tmp_path, flags={"env.id": CAMERA, "agent.name": agent}), "run")
    assert (job.config.run.preset, job.agent.task.by_part) == (preset, preset == "pixels")


def test_it_exports_with_a_flattened_observation(rig):
    learner = rig.learner(
        CONVOLUTIONS, "network.frames=2", "stop.max_updates=5", env=CAMERA, opened=False
    )
    run_with_actor(rig, learner)
    assert "observation float32[12291]" in export_policy(
        rig.folder / "run", rig.folder / "p.onnx", {}
    )


@pytest.mark.long
def test_an_answer_that_needs_the_image_and_the_switch_is_learned_with_no_settings(commands):
    goal = "--target-return=0.99", "--max-seconds=240", "--run-dir=run"
    assert "Reached the target" in commands.run("apex", "train", f"--env={CAMERA}", *goal)
