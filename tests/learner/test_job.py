from pathlib import Path

import pytest
import torch

from apex_mesh.common.base.devices import choose_device
from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.runs.folder import write_atomically
from apex_mesh.learner.options import Request
from support.parts import prepare_job


def prepare(*assignments, folder=None, config=None, flags=None):
    return prepare_job(Request(folder, config, assignments, flags or {}), "default")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("assignments", "preset"),
    [
        ([], "cartpole"),
        (["env.id=MountainCar-v0"], "vector"),
        (["env.id=support.envs:Picture"], "pixels"),
        (["run.preset=acrobot"], "acrobot"),
    ],
)
def test_a_preset_applies_by_itself(assignments, preset):
    assert prepare(*assignments).config.run.preset == preset


def test_flags_beat_set_which_beats_the_file_which_beats_the_preset(tmp_path):
    file = tmp_path / "a.toml"
    file.write_text("run.seed = 1\nreplay.alpha = 0.1\nactor.envs = 3")
    config = prepare("run.seed=2", "replay.alpha=0.2", config=file, flags={"run.seed": 3}).config
    assert (config.run.seed, config.replay.alpha, config.actor.envs) == (3, 0.2, 3)
    assert config.network == prepare().config.network


def test_the_default_folder_is_named_after_the_run():
    job = prepare("env.id=support.envs:Constant", "run.seed=7")
    assert job.folder.path == Path("runs/default-apex-support.envs_Constant-7")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("assignments", "agent"),
    [
        (["env.id=support.awkward:Parts"], "apex"),
        (["env.id=support.controls:Channels"], "sac"),
        (["env.id=Pendulum-v1"], "sac"),
        (["env.id=Pendulum-v1", "run.preset=pendulum"], "dpg"),
        (["env.id=apex/PathFinding-v0"], "dhc"),
    ],
)
def test_the_agent_is_chosen_from_the_spaces_and_names_the_folder(assignments, agent):
    job = prepare(*assignments)
    assert (job.config.agent.name, f"-{agent}-" in job.folder.path.name) == (agent, True)


def test_the_same_command_resumes_a_run_whose_agent_was_chosen(rig):
    learner = rig.learner_for(prepare("env.id=Pendulum-v1", "agent.gamma=0.5"))
    learner.open()
    learner.save()
    assert prepare("env.id=Pendulum-v1").config.agent.gamma == 0.5


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("run.preset=cartpol", "Did you mean 'cartpole'"),
        ("run.preset=paper", "needs images"),
        ("run.device=gpu", "unknown device"),
        ("run.device=cuda:63", "no device"),
        ("run.init_from=nowhere", "no saved policy"),
        ("actor.segment=120000", "more than replay.capacity"),
        ("replay.capacity=1e15", "A full replay"),
    ],
)
def test_a_job_that_could_not_run_is_refused(assignment, message):
    with pytest.raises(ConfigError, match=message):
        prepare(assignment)


@pytest.mark.parametrize(("gpus", "device"), [(0, "cpu"), (1, "cuda")])
def test_cuda_is_chosen_when_present(monkeypatch, gpus, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr("apex_mesh.common.base.devices._require_kernels", lambda _: None)
    assert choose_device("auto") == torch.device(device)


def test_a_resumed_run_keeps_its_settings_but_not_its_stop_conditions(rig):
    rig.learner("replay.alpha=0.3", "stop.max_steps=5").save()
    config = prepare("agent.gamma=0.5", folder=rig.folder / "run").config
    assert (config.env.id, config.replay.alpha) == ("support.envs:Scripted", 0.3)
    assert (config.agent.gamma, config.stop.max_steps) == (0.5, None)


@pytest.mark.parametrize(
    "change",
    [
        "env.id=Acrobot-v1",
        "env.kwargs.pay=2",
        "network.hidden=[8]",
        "optimizer.name=sgd",
        "run.preset=acrobot",
        "run.init_from=x",
    ],
)
def test_a_different_task_in_a_used_folder_is_refused(rig, change):
    rig.learner(env="Constant").save()
    with pytest.raises(ConfigError, match=f"different run: its {change.partition('=')[0]} is"):
        prepare(change, folder=rig.folder / "run")


def test_files_of_one_kind_are_drafted_apart(tmp_path, monkeypatch):
    replace = Path.replace

    def with_another_writer_in_between(draft, target):
        monkeypatch.setattr(Path, "replace", replace)
        write_atomically(tmp_path / "tracking.json", b"theirs")
        replace(draft, target)

    monkeypatch.setattr(Path, "replace", with_another_writer_in_between)
    write_atomically(tmp_path / "summary.json", b"ours")
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == [b"ours", b"theirs"]


def test_init_from_takes_the_weights_and_nothing_else(rig):
    source = rig.learner()
    source.counters.updates = 40
    source.save()
    start = f"run.init_from={rig.folder / 'run'}"
    learner = rig.learner(start, "run.seed=1", folder="second", opened=False)
    for network in learner.agent.policy, learner.agent.target:
        torch.testing.assert_close(network.state_dict(), source.agent.policy.state_dict())
    assert learner.counters.updates == 0
    with pytest.raises(ConfigError, match="does not fit"):
        prepare(start)


def test_a_folder_with_a_policy_but_no_checkpoint_yet_is_in_use(rig):
    rig.learner().save()
    (rig.folder / "run/checkpoints/00000001.checkpoint").unlink()
    with pytest.raises(ConfigError, match="different run"):
        prepare("env.id=Acrobot-v1", folder=rig.folder / "run")


def test_init_from_keeps_the_widths_of_its_source(rig):
    rig.learner("network.hidden=[128, 128]").save()
    job = prepare("env.id=support.envs:Scripted", f"run.init_from={rig.folder / 'run'}")
    assert job.config.network.hidden == (128, 128)


@pytest.mark.parametrize(
    ("env", "agent", "earlier"),
    [
        ("apex/PathFinding-v0", "dhc", ["agent.message_planes=0", "env.kwargs.offsets=false"]),
        ("MinAtar/Breakout-v1", "apex", ["network.convolutions=[[3, 3, 1]]", "network.frames=2"]),
    ],
)
def test_init_from_takes_a_policy_that_an_earlier_preset_shaped(rig, env, agent, earlier):
    (source := rig.learner(f"agent.name={agent}", *earlier, env=env)).save()
    job = prepare(f"env.id={env}", f"agent.name={agent}", f"run.init_from={rig.folder / 'run'}")
    torch.testing.assert_close(
        job.agent.policy.state_dict(), source.agent.policy.cpu().state_dict()
    )


def test_a_replay_needs_no_room_for_steps_that_will_never_be_made():
    huge = f"replay.capacity={10**13}"
    with pytest.raises(ConfigError, match="A full replay would take"):
        prepare(huge)
    assert prepare(huge, "stop.max_steps=5000").config.replay.capacity == 10_000


def test_an_empty_file_of_settings_is_refused_unless_an_env_is_named(tmp_path):
    (empty := tmp_path / "empty.toml").write_text("# to do\n")
    with pytest.raises(ConfigError, match="holds no settings"):
        prepare(config=empty)
    assert prepare("env.id=Acrobot-v1", config=empty).config.run.preset == "acrobot"
