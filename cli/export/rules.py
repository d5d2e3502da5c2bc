"""What a `Guard` does for a policy, in tensor operations."""

import numpy as np
import torch
from torch import Tensor, nn

from apex_mesh.common.spaces.action_rules import ROUNDING, ActionRules


class TensorGuard(nn.Module):
    """Its state is the last action's values, and then the waits."""

    def __init__(self, rules: ActionRules) -> None:
        super().__init__()
        values, layout = rules.values, rules.values.layout
        self.hold, self.locks_choices, self.count = (
            rules.hold,
            rules.locks_choices,
            len(rules.dwell),
        )
        most = np.where(values.whole, np.floor(rules.most), rules.most * (1 - ROUNDING))
        self.most, self.dwell = torch.tensor(most).float(), torch.tensor(rules.dwell).float()
        self.rounding = torch.tensor(ROUNDING * ~values.whole).float()
        self.shown = torch.tensor(self.count + rules.shown)
        self.entry_of = torch.tensor(values.continuous + layout.part_of)
        self.choice = torch.tensor(np.arange(len(layout.part_of)) - layout.starts[layout.part_of])

    def features(self, state: Tensor) -> Tensor:
        return state[self.shown]

    def flags(self, state: Tensor) -> Tensor:
        last, waits, phase = self._parts(state)
        return ((waits + phase)[self.entry_of] == 0) | (last[self.entry_of] == self.choice)

    def allow(self, wanted: Tensor, state: Tensor, under_way: Tensor) -> tuple[Tensor, Tensor]:
        last, waits, phase = self._parts(state)
        room = (self.most - self.rounding * last.abs()).clamp(min=0)
        near = last.where(waits + phase > 0, wanted.clamp(last - room, last + room))
        taken = near.where(under_way, wanted)
        waits = self.dwell.where((taken != last) | ~under_way, waits.clamp(min=1)) - 1
        return taken, torch.cat([taken, waits, (phase + self.hold - 1) % self.hold])

    def _parts(self, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return state[: self.count], state[self.count : -1], state[-1:]
