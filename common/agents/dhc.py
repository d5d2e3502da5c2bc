"""DHC (Ma, Luo and Ma 2021): recurrent Q-learning for a team whose members share one network.

Each member sees only its own view, and attends to the recurrent states of its neighbours. No weight
depends on the team's size.
"""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import Config
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.heads import Dueling
from apex_mesh.common.nn.message_planes import MessagePlanes
from apex_mesh.common.nn.precision import as_float
from apex_mesh.common.protocol.layout import Column, Columns
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.q_learning import (
    LadderSettings,
    QAgent,
    SequenceSettings,
    acted_values,
    epsilon_greedy,
)
from apex_mesh.common.rl.value_losses import double_q_value, huber, sequence_priority, td_error
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec


class DhcSettings(LadderSettings, SequenceSettings):
    n_step: PositiveInt = 2
    """The n of n-step returns."""
    sequence: PositiveInt = 4
    """Steps that one sample learns from, for every member of the team."""
    stride: PositiveInt = 4
    """Steps between the starts of two sequences."""
    burn_in: NonNegativeInt = 0
    """Steps of context before each sequence. Gradients flow through them."""
    rounds: NonNegativeInt = 2
    """Rounds of attention in each step. With 0, and no `message_planes`, nobody communicates."""
    message_planes: NonNegativeInt = 0
    """Channels in which each neighbour's message is drawn into the view, at its `offsets`."""
    heads: PositiveInt = 2
    """Attention heads."""
    head_width: PositiveInt = 16
    """The width of each head, and of the message that they make together."""
    sympathy: NonNegativeFloat = 0.0
    """The weight of its neighbours' rewards in each member's training reward."""
    focus: NonNegativeFloat = 0.0
    """For views centred on their member: a cell is scaled by `(1 + its distance) ^ -focus`."""
    shortcut: bool = False
    """The heads read the present view's features too, and not only the recurrent state."""
    temperature: NonNegativeFloat = 0.0
    """Outside training, actions are drawn from `softmax(Q / temperature)`. 0 takes the best."""
    double_q: bool = False
    """The online network chooses the target's action. Otherwise the target is a plain max."""


class Communication(nn.Module):
    """One round: each member attends to itself and its neighbours, and merges what it hears."""

    def __init__(self, settings: DhcSettings) -> None:
        super().__init__()
        self.shape = heads, width = settings.heads, settings.head_width
        self.query = nn.Linear(settings.memory, heads * width)
        self.key_value = nn.Linear(settings.memory, 2 * heads * width)
        self.message = nn.Linear(heads * width, width, bias=False)
        self.merge = nn.GRUCell(width, settings.memory)

    def forward(self, memory: Tensor, talkers: Tensor, sources: Tensor, heard: Tensor) -> Tensor:
        """`sources` [talkers, k] index `memory`, and count only where `heard`.

        The first source is the talker itself, so no row of the attention is empty.
        """
        own = memory.index_select(0, talkers)
        query = self.query(own).view(len(own), 1, *self.shape)
        offers = self.key_value(memory).index_select(0, sources.flatten())
        key, value = offers.view(*sources.shape, 2, *self.shape).unbind(2)
        scores = (query * key).sum(3, keepdim=True) / self.shape[1] ** 0.5
        attention = scores.where(heard[..., None, None], -torch.inf).softmax(1)
        merged = self.merge(self.message((attention * value).sum(1).flatten(1)), own)
        # A member that hears nobody keeps its state.
        return memory.index_copy(0, talkers, merged.where(heard[:, 1:].any(1, keepdim=True), own))


class Inputs(NamedTuple):
    """What the network is shown, as [teams, time, members, ...], and `first` as [teams, time]."""

    obs: Tensor
    present: Tensor
    neighbours: Tensor
    first: Tensor
    offsets: Tensor | None = None


def _worth_computing(flags: Tensor) -> Tensor:
    """The indices where `flags` hold, or all where shapes must be fixed: on a GPU, or to export."""
    if flags.is_cpu and not torch.compiler.is_compiling():
        return flags.nonzero()[:, 0]
    return torch.arange(len(flags), device=flags.device)


def _lens(view: Column, focus: float) -> Tensor:
    """Without it, a dense layer takes long to find the few near cells that matter most."""
    if len(shape := view.shape) != 3 or view.dtype == "uint8":
        raise ConfigError("agent.focus needs views of [channels, height, width], and no pixels.")
    down, across = ((torch.arange(side) - (side - 1) / 2).abs() for side in shape[1:])
    return (1 + down[:, None] + across) ** -focus


class TeamQ(nn.Module):
    lens: Tensor | None

    def __init__(self, task: TaskSpec, config: Config[DhcSettings]) -> None:
        super().__init__()
        settings, channels = config.agent, config.agent.message_planes
        if channels and config.network.standardize:
            raise ConfigError("agent.message_planes needs network.standardize=false.")
        self.planes = MessagePlanes(task, channels) if channels else None
        self.torso = Torso(self.planes.task if self.planes else task, config.network)
        self.gru = nn.GRUCell(self.torso.width, settings.memory)
        self.talk, self.rounds = Communication(settings), settings.rounds
        self.shortcut = settings.shortcut
        width = settings.memory + settings.shortcut * self.torso.width
        self.head = Dueling([width, *config.network.streams], task.actions.count)
        lens = _lens(task.view, settings.focus) if settings.focus else None
        self.register_buffer("lens", lens, persistent=False)

    def forward(self, inputs: Inputs, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Values [teams, time, members, actions], and the memory [teams, members, width] after."""
        teams, time, members = inputs.present.shape
        occupied = inputs.present.any(1).flatten()
        slots = _worth_computing(occupied)
        team, member = slots // members, slots % members
        obs, present, neighbours = (part[team, :, member].transpose(0, 1) for part in inputs[:3])
        # Everything is now [time, slots, ...]. Members' numbers become places among the slots.
        places = torch.zeros_like(occupied, dtype=torch.int64)
        places[slots] = own = torch.arange(len(slots), device=slots.device)
        named = neighbours + (team * members)[:, None]
        there = inputs.present.transpose(0, 1).flatten(1).gather(1, named.flatten(1)).view_as(named)
        others = places[named].where(there, own[:, None])  # an absent one is nobody
        sources = torch.cat([own.expand(time, -1)[..., None], others], dim=2)
        heard = (sources != own[:, None]) & present[..., None]
        heard[..., 0] = True

        views = self._focused(obs.flatten(0, 1))
        if self.planes and inputs.offsets is not None:
            starts = len(slots) * torch.arange(time, device=slots.device)[:, None, None]
            parts = others + starts, heard[..., 1:], inputs.offsets[team, :, member].transpose(0, 1)
            planes = self.planes(views := as_float(views), *(part.flatten(0, 1) for part in parts))
            views = torch.cat([views, self._focused(planes)], 1)
        features = self.torso(views[:, None]).unflatten(0, (time, len(slots)))
        goes_on = ~inputs.first[team].T[..., None]
        state, states = memory.flatten(0, 1)[slots], []
        for t, now in enumerate(features):
            state = self.gru(now, state * goes_on[t])
            if self.rounds:
                talkers = _worth_computing(heard[t, :, 1:].any(1))
                for _ in range(self.rounds):
                    state = self.talk(state, talkers, sources[t, talkers], heard[t, talkers])
            states.append(torch.cat([state, now], dim=1) if self.shortcut else state)

        def by_member(values: Tensor) -> Tensor:
            padded = values.new_zeros(len(occupied), *values.shape[1:])
            return padded.index_copy(0, slots, values).view(teams, members, *values.shape[1:])

        q = by_member(self.head(torch.stack(states, 1)))
        return q.transpose(1, 2), by_member(state.float())

    def _focused(self, views: Tensor) -> Tensor:
        return views if self.lens is None else as_float(views) * self.lens


def neighbours_rewards(rows: Arrays) -> Array:
    """For [teams, time, members], the sum over those whom each member heard as it acted."""
    rewards, heard = rows["rewards"], np.roll(rows["neighbours"], 1, axis=1)
    theirs = np.take_along_axis(rewards[..., None], heard, axis=2)
    return np.asarray((theirs * (heard != np.arange(rewards.shape[2])[:, None])).sum(3))


def each_member(rows: Arrays, sympathy: float) -> Arrays:
    """A team's rows [teams, time, ...] as its members' own rows [teams * members, time, ...]."""
    members = rows["present"].shape[2]
    rows = rows | {"reward": rows["rewards"] + sympathy * neighbours_rewards(rows)}
    own = {
        name: np.moveaxis(rows[name], 2, 1).reshape(-1, *np.delete(rows[name].shape[1:], 1))
        for name in rows.keys() & {"present", "reward", "action", "q", MASK}
    }
    shared = {name: rows[name].repeat(members, axis=0) for name in ("last", "terminal")}
    return own | shared | {"valid": own["present"] & ~shared["last"]}


class Dhc(QAgent[DhcSettings]):
    Settings = DhcSettings
    takes_demonstrations = False
    handles = "team"
    shaped_by = "memory", "heads", "head_width", "shortcut", "message_planes"
    policy: TeamQ
    target: TeamQ

    def __init__(self, config: Config[DhcSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        if config.network.frames > 1:
            raise ConfigError("dhc remembers earlier views, so network.frames must be 1.")
        self.window = self.settings.window(history=0)
        self.policy = TeamQ(task, config)
        self.memory_shape = *task.actions.column.shape, self.settings.memory
        placed = ["offsets"] * bool(self.settings.message_planes)
        self.fields = "obs", "present", "neighbours", "first", *placed
        """Those of `Inputs` that it uses."""
        noise = ["noise"] * bool(self.settings.temperature)
        self.score_inputs = "present", "neighbours", *placed, *noise

    def window_columns(self) -> Columns:
        return {"memory": Column(dtype="float16", shape=self.memory_shape)}

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        return self.settings.epsilons(ladder)

    def initial_state(self, envs: int) -> Array:
        return self.window_columns()["memory"].zeros(envs).astype(np.float32)

    @torch.inference_mode()
    def act(self, step: Arrays, state: Array, context: Context) -> Decision:
        inputs = Inputs(*(self.tensor(step[name][:, None]) for name in self.fields))
        q, memory = (out.numpy(force=True) for out in self.policy(inputs, self.tensor(state)))
        q = jittered = q[:, 0]
        if context.exploration is None:  # two members that mirror each other would do so for ever
            jittered = q + self.settings.temperature * context.rng.gumbel(size=q.shape)
        action = epsilon_greedy(jittered, step.get(MASK), context)
        return Decision(action, memory, {"q": q, "memory": state})

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        seen = seen | {"obs": seen["frames"][:, 0]}
        q, memory = self.policy(Inputs(*(seen[name][:, None] for name in self.fields)), memory)
        return q[:, 0] + self.settings.temperature * seen.get("noise", 0), memory

    def prepare(self, segment: Arrays) -> Arrays:
        window, teams = self.window, len(segment["last"])
        rows = each_member(segment, self.settings.sympathy)
        returns = self.settings.returns(rows, window)
        q, _, end_value = acted_values(rows, returns, window.lead)

        def by_window(steps: Array) -> Tensor:
            """[teams * members, time] to [teams, windows, members * steps]."""
            windows = torch.from_numpy(steps).unfold(1, window.steps, window.stride)
            return windows.reshape(teams, -1, *windows.shape[1:]).transpose(1, 2).flatten(2)

        priority = sequence_priority(
            error=by_window(returns.reward + returns.discount * end_value - q),
            valid=by_window(rows["valid"][:, window.lead : -window.lookahead]),
            max_share=self.settings.priority_max_share,
        )
        memory = segment["memory"][:, :: window.stride][:, : priority.shape[1]]
        return {"priority": priority.numpy(), "memory": memory.astype(np.float16)}

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        window, own = self.window, each_member(rows, self.settings.sympathy)
        returns, learned = self.settings.returns(own, window), slice(window.lead, -window.lookahead)
        batch = {name: rows[name] for name in self.fields} | windows | returns._asdict()
        batch |= {"action": own["action"][:, learned].astype(np.int64)}
        batch |= {"valid": own["valid"][:, learned]}
        return batch | ({"legal": own[MASK]} if MASK in own else {})

    def fit_scaling(self, batch: Tensors) -> None:
        if self.policy.torso.scaling is not None:
            self.policy.torso.fit(batch["obs"][batch["present"]])

    def learn(self, batch: Tensors) -> UpdateResult:
        window, settings, teams = self.window, self.settings, len(batch["first"])
        learned = slice(window.lead, window.lead + window.steps)
        all_q = self._unroll(self.policy, batch, None if settings.double_q else learned.stop)
        with torch.no_grad():
            target_q = self._unroll(self.target, batch, None)
            choosing_q = all_q if settings.double_q else target_q
            values = double_q_value(
                choosing_q=choosing_q, valuing_q=target_q, legal=batch.get("legal")
            )
            end_value = values[..., 0].gather(1, batch["end"])
        q = all_q[:, learned].gather(2, batch["action"][..., None])[..., 0]
        error = td_error(
            value=q, reward=batch["reward"], discount=batch["discount"], end_value=end_value
        )
        q, error, valid = (part.reshape(teams, -1) for part in (q.detach(), error, batch["valid"]))
        share = valid / valid.sum().clamp(min=1)
        loss = (batch["weights"][:, None] * share * huber(error)).sum()
        priorities = sequence_priority(
            error=error.detach(), valid=valid, max_share=settings.priority_max_share
        )
        metrics = {"loss": loss.detach(), "q": (share * q).sum()}
        return UpdateResult(metrics | self.optimizer.step(loss), priorities)

    def _unroll(self, network: TeamQ, batch: Tensors, rows: int | None) -> Tensor:
        """The values [teams * members, rows, actions] of each window's first rows."""
        inputs = Inputs(*(batch[name][:, :rows] for name in self.fields))
        q: Tensor = network(inputs, batch["memory"].float())[0]
        return q.transpose(1, 2).flatten(0, 1)
