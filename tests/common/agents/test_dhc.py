import gymnasium as gym
import numpy as np
import pytest
import torch

from apex_mesh import load_policy
from apex_mesh.common.agents import dhc
from apex_mesh.common.agents.dhc import Inputs
from apex_mesh.common.rl.agent import Context
from support.parts import collect, every_window, learn, make_agent, play, train

DHC = "agent.name=dhc", "network.hidden=[16]", "agent.memory=16", "network.standardize=false"
PATHS = "apex/PathFinding-v0"
CROWD = "env.kwargs.agents=5", "env.kwargs.size=12", "env.kwargs.max_steps=7"
CROWD += "curriculum.enabled=false", "actor.envs=3", "actor.segment=6"


def random_inputs(teams=2, time=3, members=5):
    present = torch.arange(members) < torch.randint(1, members + 1, (teams, time, 1))
    neighbours = torch.randint(members, (teams, time, members, 2))
    obs, first = torch.rand(teams, time, members, 6, 9, 9) < 0.3, torch.rand(teams, time) < 0.3
    first[:, 1:] |= (present[:, 1:] != present[:, :-1]).any(2)
    return Inputs(obs, present, neighbours, first), torch.randn(teams, members, 16)


def slow_team(network, inputs, memory):
    """One team at a time, with torch's own attention under a mask."""
    talk, everyone, values = network.talk, torch.eye(len(memory), dtype=torch.bool), []
    for obs, present, neighbours, first in zip(*inputs, strict=True):
        memory = network.gru(network.torso(obs[:, None]), memory * ~first)
        counts = everyone[neighbours].sum(1) * ~everyone * present + everyone
        for _ in range(network.rounds):
            query = talk.query(memory).view(-1, *talk.shape)
            key, value = talk.key_value(memory).view(-1, 2, *talk.shape).unbind(1)
            heads = (part.transpose(0, 1) for part in (query, key, value))
            said = torch.nn.functional.scaled_dot_product_attention(*heads, counts.log())
            merged = talk.merge(talk.message(said.transpose(0, 1).flatten(1)), memory)
            memory = merged.where(counts.sum(1, keepdim=True) > 1, memory)
        values.append(network.head(memory))
    return torch.stack(values)


@pytest.mark.parametrize("skips_the_absent", [True, False], ids=["cpu", "as on a gpu"])
def test_the_network_equals_a_slow_loop_and_an_agent_that_hears_nobody_gives_no_nan(
    monkeypatch, skips_the_absent
):
    network = make_agent(PATHS, *DHC).policy
    if not skips_the_absent:
        monkeypatch.setattr(dhc, "_worth_computing", lambda flags: torch.arange(len(flags)))
    for _ in range(10):
        inputs, memory = random_inputs()
        q, _ = network(inputs, memory)
        for team, present in enumerate(inputs.present):
            expected = slow_team(network, [part[team] for part in inputs[:4]], memory[team])
            torch.testing.assert_close(q[team][present], expected[present])
        gradients = torch.autograd.grad(q.sum(), list(network.parameters()))
        assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("burn_in", [0, 2])
@pytest.mark.parametrize("double_q", ["true", "false"])
def test_the_learner_reproduces_the_actors_first_priorities_from_stored_states(burn_in, double_q):
    shape = f"agent.burn_in={burn_in}", "agent.sequence=3", "agent.stride=2"
    agent = make_agent(PATHS, *DHC, *CROWD, *shape, f"agent.double_q={double_q}")
    sample, priorities = every_window(agent, collect(agent, 2)[1])
    agent.start_learning()
    torch.testing.assert_close(learn(agent, sample, 0).priorities, priorities, atol=1e-3, rtol=0)


def test_first_priorities_bootstrap_from_the_state_two_steps_on():
    shape = "agent.sequence=1", "agent.stride=1", "agent.gamma=0.5", "agent.priority_max_share=1"
    segment = {name: np.zeros((1, 3), bool) for name in ("last", "terminal")} | {
        "present": np.array([[[1, 0]] * 3], bool),
        "rewards": np.float32([[[99, 99], [1, 99], [2, 99]]]),
        "action": np.zeros((1, 3, 2), int),
        "neighbours": np.array([[[[0], [1]]] * 3]),
        "q": np.float32([[[[3, 50], [99, 0]], [[70, 70], [0, 0]], [[4, 40], [0, 0]]]]),
        "memory": np.zeros((1, 3, 2, 16)),
    }
    assert make_agent("Whisper", *DHC, *shape).prepare(segment)["priority"].tolist() == [[9]]


def test_gradients_flow_through_the_context():
    agent = make_agent("Team", "env.kwargs.inner=Constant", *DHC, "agent.burn_in=2")
    sample, _ = every_window(agent, collect(agent, 2)[1])
    agent.start_learning()
    reached = []

    def watch(_, inputs, features):
        if features.requires_grad:
            features.register_hook(reached.append)

    agent.policy.torso.register_forward_hook(watch)
    learn(agent, sample, 0)
    assert reached[0].view(6, -1).any(1).all()


@pytest.mark.parametrize(
    ("rounds", "planes", "least", "most"), [(2, 0, 1, 1), (0, 2, 1, 1), (0, 0, 0.3, 0.7)]
)
def test_the_runner_takes_the_open_corridor_only_if_it_is_told(rounds, planes, least, most):
    talk = f"agent.rounds={rounds}", f"agent.message_planes={planes}", "network.standardize=false"
    fast = "optimizer.learning_rate=0.01", "agent.sequence=4", "agent.stride=4", "agent.n_step=3"
    settings = *DHC, *talk, *fast, "replay.batch_size=32", "agent.epsilon=1"
    train(agent := make_agent("support.corridor:Corridor", *settings), 200)
    assert least <= np.mean(play(agent, episodes=100, envs=50).returns) <= most


def test_a_message_is_drawn_at_its_senders_cell():
    planes = "env.kwargs.offsets=true", "agent.message_planes=3", "network.standardize=false"
    agent = make_agent(PATHS, *DHC, *planes, "env.kwargs.size=10")
    env = gym.make(PATHS, size=10, offsets=True)
    seen = {name: torch.tensor(array) for name, array in env.reset(seed=0)[0].items()}
    views, senders, places = seen["views"].float(), seen["neighbours"].long(), env.unwrapped.places
    heard, messages = senders != torch.arange(8)[:, None], agent.policy.planes.say(views.flatten(1))
    expected = torch.zeros(8, 3, 9, 9)
    for member, rank in heard.nonzero():
        row, column = places[sender := senders[member, rank]] - places[member] + 4
        assert views[member, 0, row, column], "the view shows somebody there"
        expected[member, :, row, column] = messages[sender]
    assert heard.sum() > 8
    torch.testing.assert_close(
        agent.policy.planes(views, senders, heard, seen["offsets"]), expected
    )


def test_a_policy_from_a_small_team_runs_a_larger_one_on_a_larger_map(rig):
    learner = rig.learner(*DHC, "env.kwargs.agents=2", "env.kwargs.size=10", env=PATHS)
    learner.save()
    policy = load_policy(rig.folder / "run", env_kwargs={"agents": 16, "size": 40})
    env = policy.make_env()
    action = policy.act(*env.reset(seed=0))
    assert (action.shape, action in env.action_space) == ((16,), True)


def test_the_papers_network_has_two_million_parameters():
    network = "convolutions=[[128, 3, 1], [16, 1, 1]]", "residual_blocks=3", "hidden=[]"
    paper = "agent.memory=256", "agent.head_width=64", *(f"network.{line}" for line in network)
    weights = make_agent(PATHS, *DHC, *paper).policy.parameters()
    assert sum(weight.numel() for weight in weights) == pytest.approx(2.05e6, rel=0.02)


def test_sympathy_adds_the_rewards_of_those_heard_when_the_action_was_chosen():
    neighbours = np.array([[[1, 2], [0, 1], [2, 2]], [[0, 0], [2, 1], [1, 2]]])
    rows = {"rewards": np.array([[[0, 0, 0], [1, 10, 100]]]), "neighbours": neighbours[None]}
    assert dhc.neighbours_rewards(rows)[0, 1].tolist() == [110, 1, 0]


def test_focus_dims_cells_by_their_distance_from_the_member():
    lens = make_agent(PATHS, *DHC, "agent.focus=2").policy.lens
    assert [lens[4, 4], lens[4, 5], lens[0, 8]] == pytest.approx([1, 1 / 4, 1 / 81])


def test_the_temperature_softens_only_evaluation():
    def share_of_ones(temperature, exploration):
        agent = make_agent("Whisper", *DHC, f"agent.temperature={temperature}")
        step = agent.task.blank_step(4000) | {"present": np.ones((4000, 2), bool)}
        context = Context(np.random.default_rng(0), exploration)
        action, _, extras = agent.act(step, agent.initial_state(4000), context)
        return action[:, 0].mean(), extras["q"][0, 0]

    share, q = share_of_ones(0.3, None)
    assert share == pytest.approx(1 / (1 + np.exp((q[0] - q[1]) / 0.3)), abs=0.03)
    assert share_of_ones(0, None)[0] == share_of_ones(0.3, np.zeros(4000))[0] == q.argmax()
