"""One network for many copies of an env, of which any few may be ready for an action."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from torch.utils import _pytree as pytree

from apex_mesh.common.protocol.wire import Array, Arrays, joined
from apex_mesh.common.rl.agent import Agent, Context
from apex_mesh.common.spaces.task import AGENT, LIVE

Copies = Array | slice
"""The numbers of some copies, or `ALL`."""
ALL = slice(None)


class Choice(NamedTuple):
    """The next actions of some copies, and the rows that record them."""

    actions: Array
    seats: Copies
    """Whose those rows are. A copy is one seat, or has one for each of its agents."""
    rows: Arrays


class Acting:
    """Owns each seat's acting state, such as a frame stack or a memory. The acting thread calls it.

    A state of arrays that all lead with the copies is cut apart and put together as needed. An
    agent with any other kind acts for one copy at a time.
    """

    def __init__(self, agent: Agent[Any], size: int, may_part: bool = True) -> None:
        """Unless the copies `may_part`, they are expected to be ready all at once."""
        self._size, self.seats_each = size, agent.task.seats
        self._agent, self._state = agent, agent.initial_state(size * self.seats_each)
        self._separable = all(_leads_with(count, agent.initial_state(count)) for count in (2, 3))
        self._own_states = defaultdict[int, Any](lambda: agent.initial_state(1))
        self._apart = not self._separable and may_part
        self.may_part = self._separable or may_part

    def choose(self, copies: Array, step: Arrays, context: Context) -> Choice:
        """`step` has the rows of `copies`, which are in rising order. `context` covers all."""
        task = self._agent.task
        if not task.agents:
            self._apart = len(copies) < self._size or (self._apart and not self._separable)
            own = copies if self._apart else ALL
            actions, extras = self._act(own, step, context)
            return Choice(actions, own, step | extras | {"action": actions})
        live = step[AGENT + LIVE]
        seats = np.arange(self._size * task.agents).reshape(self._size, -1)[copies][live]
        rows = {name: step[AGENT + name][live] for name in task.step_columns}
        actions = task.blank_actions(len(live))
        actions[live], extras = self._act(seats, rows, context)
        return Choice(actions, seats, rows | extras | {"action": actions[live]})

    def _act(self, copies: Copies, step: Arrays, context: Context) -> tuple[Array, Arrays]:
        if isinstance(copies, slice):
            action, self._state, extras = self._agent.act(step, self._state, context)
            return action, extras
        if not self._separable:
            return self._act_one_by_one(copies, step, context)
        leaves, structure = pytree.tree_flatten(self._state)
        state = pytree.tree_unflatten([leaf[copies] for leaf in leaves], structure)
        action, state, extras = self._agent.act(
            step, state, _narrowed(context, copies // self.seats_each)
        )
        for leaf, part in zip(leaves, pytree.tree_leaves(state), strict=True):
            leaf[copies] = part
        return action, extras

    def _act_one_by_one(
        self, copies: Array, step: Arrays, context: Context
    ) -> tuple[Array, Arrays]:
        decisions = []
        for place, copy in enumerate(copies.tolist()):
            row = {name: column[place, None] for name, column in step.items()}
            own = _narrowed(context, copies[place, None] // self.seats_each)
            decisions.append(self._agent.act(row, self._own_states[copy], own))
            self._own_states[copy] = decisions[-1].state
        actions, _, extras = zip(*decisions, strict=True)
        return np.concatenate(actions), joined(extras)


def _leads_with(count: int, state: Any) -> bool:
    leaves = pytree.tree_leaves(state)
    return all(isinstance(leaf, np.ndarray) and leaf.shape[:1] == (count,) for leaf in leaves)


def _narrowed(context: Context, copies: Array) -> Context:
    if context.exploration is None:
        return context
    return Context(context.rng, context.exploration[copies], context.env_steps, context.updates)
