"""Each published preset holds its paper's values, whatever becomes of the defaults under it."""

import pytest

from apex_mesh.common.agents import AGENTS
from apex_mesh.common.base.tables import flatten, merge, nest
from apex_mesh.common.runs.presets import named_preset, presets_of
from apex_mesh.common.runs.validation import parse_config

NATURE = {"frames": 4, "convolutions": [[32, 8, 4], [64, 4, 2], [64, 3, 1]], "streams": [512]}
SMALL_DQN = {
    "network": {"hidden": [50, 50]},
    "agent": {"gamma": 0.99, "n_step": 1, "target_every": 1000},
    "optimizer": {"name": "adam", "learning_rate": 5e-4},
    "replay": {"capacity": 50_000, "warmup": 5000, "batch_size": 64, "alpha": 0},
}
PAPERS = {
    ("apex", "paper"): {
        "network": NATURE,
        "agent": {
            "epsilon": 0.4,
            "epsilon_spread": 7,
            "n_step": 3,
            "gamma": 0.99,
            "target_every": 2500,
            "reward_clip": 1,
            "double_q": True,
            "action_gap": 0,
        },
        "optimizer": {
            "name": "rmsprop",
            "learning_rate": 6.25e-5,
            "betas": [0, 0.95],
            "eps": 1.5e-7,
            "max_grad_norm": 40,
        },
        "replay": {
            "capacity": 2_000_000,
            "warmup": 50_000,
            "batch_size": 512,
            "alpha": 0.6,
            "beta": 0.4,
        },
    },
    ("dqn", "paper"): merge(SMALL_DQN, {"agent": {"epsilon_steps": 5000, "final_epsilon": 0.02}}),
    ("rlsvi", "paper"): merge(SMALL_DQN, {"agent": {"members": 20}}),
    ("rainbow", "canonical"): {
        "network": NATURE,
        "agent": {
            "atoms": 51,
            "value_min": -10,
            "value_max": 10,
            "n_step": 3,
            "gamma": 0.99,
            "target_every": 8000 // 4,
            "reward_clip": 1,
        },
        "optimizer": {"learning_rate": 6.25e-5, "eps": 1.5e-4, "max_grad_norm": 10},
        "replay": {
            "capacity": 10**6,
            "warmup": 20_000,
            "batch_size": 32,
            "samples_per_insert": 32 / 4,
            "alpha": 0.5,
            "beta": 0.4,
        },
    },
    ("rainbow", "data-efficient"): {
        "network": {"frames": 4, "convolutions": [[32, 5, 5], [64, 5, 5]], "streams": [256]},
        "agent": {"n_step": 20, "gamma": 0.99, "target_every": 2000, "reward_clip": 1},
        "optimizer": {"learning_rate": 1e-4},
        "replay": {"capacity": 100_000, "warmup": 1600, "batch_size": 32, "samples_per_insert": 32},
    },
    ("r2d2", "paper"): {
        "network": NATURE,
        "agent": {
            "memory": 512,
            "sequence": 80,
            "stride": 40,
            "burn_in": 40,
            "n_step": 5,
            "gamma": 0.997,
            "target_every": 2500,
            "reward_clip": 0,
            "rescaling": 1e-3,
            "priority_max_share": 0.9,
        },
        "optimizer": {"learning_rate": 1e-4, "eps": 1e-3 / 80},  # our loss is a mean over steps
        "replay": {"batch_size": 64, "alpha": 0.9, "beta": 0.6, "beta_updates": 0},
    },
    ("a3c", "paper"): {
        "agent": {"gamma": 0.99, "entropy_bonus": 0, "value_weight": 1},
        "optimizer": {"learning_rate": 1e-4, "betas": [0.92, 0.999]},
    },
    ("offpolicy-ac", "paper"): {
        "network": {"frames": 4},
        "agent": {
            "gamma": 0.95,
            "n_value": 50,
            "n_policy": 50,
            "interpolation": 0.5,
            "decay": 0.001,
            "importance_weights": True,
            "critic_aware": True,
        },
        "optimizer": {"learning_rate": 1e-4, "max_grad_norm": 1},
        "replay": {"capacity": 50_000, "batch_size": 1024, "alpha": 0},
    },
    ("dhc", "paper"): {
        "env": {"kwargs": {"agents": 12, "size": 40}},
        "network": {"convolutions": [[128, 3, 1], [16, 1, 1]], "residual_blocks": 3},
        "agent": {
            "memory": 256,
            "head_width": 64,
            "n_step": 2,
            "gamma": 0.99,
            "target_every": 2000,
        },
        "optimizer": {
            "learning_rate": 1e-4,
            "milestones": [200_000, 400_000],
            "milestone_factor": 0.5,
            "max_grad_norm": 40,
        },
        "replay": {"batch_size": 192, "alpha": 0.6, "beta": 0.4, "priority_offset": 1e-4},
        "curriculum": {"success": 0.9, "episodes": 200},
    },
    ("dpg", "paper"): {
        "network": {"hidden": [400, 300]},
        "agent": {"noise": [0.3, 0.3], "target_every": 100},
        "optimizer": {"learning_rate": 1e-4},
        "replay": {"capacity": 10**6, "batch_size": 256},
    },
}


@pytest.mark.parametrize(("agent", "preset"), PAPERS)
def test_it_holds_its_papers_values(agent, preset):
    config = parse_config(merge(named_preset(agent, preset).settings, nest("agent.name", agent)))
    held, published = flatten(config.to_tables()), flatten(PAPERS[agent, preset])
    assert {key: held.get(key) for key in published} == published


def test_no_paper_preset_is_left_out():
    assert {(agent, "paper") for agent in AGENTS if "paper" in presets_of(agent)} <= PAPERS.keys()
