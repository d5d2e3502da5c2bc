import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch

from apex_mesh import export
from apex_mesh.cli.export import c_files
from apex_mesh.common.base.errors import ConfigError, RunError
from apex_mesh.common.spaces.baseline import Baseline
from apex_mesh.common.spaces.input_range import InputRange
from support.agents import PIXELS
from support.exports import as_c
from support.parts import make_agent

STRICT = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O2"
SANITISED = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
M4 = "arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"
TANK, PLANT, RULE = "support.plants:Tank", "support.controls:Plant", "support.plants:first_legal"
INSPECTED, MASKED = "support.limited:Inspected", "env.kwargs.masked=true"
RULES = {"hold": 2, "max_change": 1.001, "min_dwell": 3}
PAST = "network.frames=3", "network.changes=true"
QUICK = {
    "sac, corrections": (
        TANK,
        ["agent.name=sac", *PAST],
        {"baseline": Baseline(RULE, spans=[0.5]), "shows_action": True, "clock": 7},
    ),
    "ppo, memory, masked parts": (PLANT, ["agent.name=ppo", "agent.memory=8", MASKED], {}),
    "apex, rules": (
        INSPECTED,
        ["env.kwargs.part=mode", "env.kwargs.rules={}"],
        {
            "baseline": Baseline(constant=[2.0, 1.0], spans=[]),
            "shows_action": True,
            "action_rules": {"hold": 3},
        },
    ),
}
OTHERS = {
    "apex": ("LunarLander-v3", [], {}),
    "apex, masks": ("support.awkward:Parts", [], {}),
    "apex, corrections": ("support.misleading:Coins", [], {"baseline": Baseline(RULE, spans=[])}),
    "sac": ("BipedalWalker-v3", ["agent.name=sac"], {}),
    "sac, masked parts": (
        PLANT,
        ["agent.name=sac", MASKED],
        {"baseline": Baseline(RULE, spans=[1.0] * 3)},
    ),
    "sac, rules": (
        INSPECTED,
        ["agent.name=sac", "env.kwargs.rules={}"],
        {"shows_action": True, "action_rules": RULES},
    ),
    "ppo": ("Pendulum-v1", ["agent.name=ppo"], {"baseline": Baseline(constant=[0.1], spans=[0.4])}),
    "ppo, choices": ("Acrobot-v1", ["agent.name=ppo"], {}),
    "dpg": ("Pendulum-v1", ["agent.name=dpg"], {}),
    **{
        name: ("Acrobot-v1", [f"agent.name={name}"], {})
        for name in ("dqn", "rainbow", "r2d2", "rlsvi", "a3c", "offpolicy-ac")
    },
}


def lively(env, settings, facts):
    """Its actions vary, and it has a guard."""
    plain = make_agent(env, *settings)
    agent = type(plain)(plain.config, replace(plain.task, **facts))
    with torch.no_grad():
        for parameter in agent.policy.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    size = agent.task.flat_observation.size
    agent.input_range = InputRange(*np.float32([[-9] * size, [9] * size]))
    return agent


def run_check(folder, *compiler):
    subprocess.run(
        [*compiler, *STRICT, "policy.c", "policy_check.c", "-lm"], cwd=folder, check=True
    )
    return subprocess.run(["./a.out"], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("case", QUICK)
def test_it_is_clean_and_acts_as_the_live_policy(case, tmp_path):
    live = as_c(lively(*QUICK[case]), tmp_path / "policy.c", 200)
    assert len({tuple(step.action) for step in live}) > 1
    done = run_check(tmp_path, "gcc", *SANITISED)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


@pytest.mark.long
@pytest.mark.parametrize("case", QUICK | OTHERS)
def test_it_does_so_for_long_and_under_each_compiler(case, tmp_path):
    as_c(lively(*(QUICK | OTHERS)[case]), tmp_path / "policy.c", 10_000)
    for compiler in ["gcc"], ["clang", *SANITISED]:
        done = run_check(tmp_path, *compiler)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
    subprocess.run([*M4, *STRICT, "-Wdouble-promotion", "-c", "policy.c"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["arm-none-eabi-nm", "policy.o"], cwd=tmp_path, text=True)
    assert not {line.split()[-2] for line in symbols.splitlines()} & set("bBdDC")
    assert "alloc" not in symbols


def test_it_declines_and_hands_over_and_the_envs_names_stay_text(tmp_path):
    names = {"observation": ["*/ #error ??/\n°"], "action": ["valve\\"]}
    facts = {"baseline": Baseline(constant=[2.0], spans=[0.5]), "declared_names": names}
    as_c(
        lively(TANK, ["agent.name=sac"], facts | {"declared_units": {"action": ["l/s"]}}),
        tmp_path / "policy.c",
        20,
    )
    assert "in l/s: from 0 to 2000" in (tmp_path / "policy.h").read_text()
    subprocess.run(
        ["gcc", *STRICT, "-shared", "-fPIC", "policy.c", "-lm"], cwd=tmp_path, check=True
    )
    library, one = ctypes.CDLL(tmp_path / "a.out"), ctypes.c_float * 1

    def act(level, offered=None):
        reason = library.policy_act(one(), one(level), offered and one(offered), action := one())
        return reason, action[0]

    assert [act(np.nan), act(np.inf, 7), act(46), act(46, 7), act(46, np.nan)] == [
        (1, 2),
        (1, 7),
        (2, 2),
        (2, 7),
        (2, 2),
    ]
    assert act(44) == act(44, 7) != (0, 2)
    assert act(44)[0] == 0


def test_nothing_is_written_over_a_users_file_or_if_the_check_fails(rig, monkeypatch):
    rig.learner(env="CartPole-v1").save()
    (header := rig.folder / "main.h").write_text("mine")
    with pytest.raises(ConfigError, match="would replace"):
        export(rig.folder / "run", rig.folder / "main.c")
    monkeypatch.setattr(c_files, "tolerances", lambda _: [-1])
    with pytest.raises(RunError, match="In step 0"):
        export(rig.folder / "run", rig.folder / "policy.c")
    assert (header.read_text(), list(rig.folder.glob("policy*"))) == ("mine", [])


def test_images_are_sent_to_onnx(rig):
    rig.learner(*PIXELS, env="Picture").save()
    with pytest.raises(ConfigError, match="as ONNX"):
        export(rig.folder / "run", rig.folder / "policy.c")
