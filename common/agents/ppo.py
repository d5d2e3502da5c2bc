"""Proximal policy optimisation (Schulman et al. 2017), with actors that never wait for each other.

Actors work out advantages from the values that they acted on. The learner takes them in rounds of
a few epochs. Its ratio is clipped around the weights that the round began with, and weighted back
to those that acted (Hilton et al. 2022). Without policy lag the two are one, and it is plain PPO.
"""

from math import ceil, log
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from apex_mesh.common.base.errors import ConfigError
from apex_mesh.common.base.settings import Config, Share
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.ensemble import dense_network
from apex_mesh.common.nn.optimizer import Optimizer
from apex_mesh.common.nn.popart import PopArt
from apex_mesh.common.nn.targets import copy_weights, frozen_copy
from apex_mesh.common.protocol.layout import UPDATES, Column, Columns, Layout, Rounds, Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.agent import Agent, Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.distributions import log_softmax_by_part
from apex_mesh.common.rl.policy_losses import clipped_surrogate_loss
from apex_mesh.common.rl.transitions import RewardSettings
from apex_mesh.common.rl.windows import generalized_advantages, push_frame, rows_at, stack_times
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.spaces.vector_actions import VectorActions

FIT_EVERY, FLOOR = 4, 1e-5
"""Advantages and returns below this share of the largest reward are not blown up any further."""
SUPPLE_BONUS = 0.02
"""The least entropy bonus with constraints. A policy that is certain cannot follow their prices."""
RATE_GAIN, MOST_EXCESS, LEAST_RATE_FACTOR = 0.005, 3.0, 0.02
"""An update moves the learning rate by this share per unit of excess `kl`, within two bounds."""


class PpoSettings(RewardSettings):
    gae_lambda: Share = 0.95
    """The lambda of generalised advantage estimation, which looks ahead to its segment's end."""
    rollout: PositiveInt = 2048
    """The env steps of one round, from all actors together."""
    epochs: PositiveInt = 8
    """Passes over a round's steps, in batches of `replay.batch_size` steps."""
    clip: PositiveFloat = 0.2
    """A step stops pulling once its action's probability has changed by this share in a round."""
    entropy_bonus: NonNegativeFloat = 0.0
    """The weight of the policy's entropy in the loss."""
    value_weight: NonNegativeFloat = 0.5
    """The weight of the critic's squared error, which is in units of the returns' spread."""
    first_std: PositiveFloat = 0.6
    """The noise on each entry of a Box in [-1, 1] at the start. It is learned from there."""
    least_std: NonNegativeFloat = 0.0
    """The noise never falls below this, so the policy goes on practising how to recover."""
    target_kl: NonNegativeFloat = 0.0
    """The learning rate is lowered while the metric `kl` exceeds this. 0 never lowers it."""
    memory: NonNegativeInt = 0
    """The width of a recurrent core, for tasks that need memory. 0 has none."""
    sequence: PositiveInt = 8
    """With a core, the consecutive steps that its gradient goes back through."""


class Outputs(NamedTuple):
    """The network's, as [batch * time, ...]."""

    mean: Tensor
    log_probs: Tensor
    """Of each choice of each discrete part."""
    value: Tensor
    """In the unit of `ActorCritic.returns`."""


class ActorCritic(nn.Module):
    """Two dense networks, which share only the scaling or the convolutions, and any core."""

    part_of: Tensor
    prior: Tensor
    reach: Tensor
    """For corrections: the first logits, and what a Box's entries are divided by."""

    def __init__(self, task: TaskSpec, config: Config[PpoSettings], actions: VectorActions) -> None:
        super().__init__()
        self.parts, self.widths = len(actions.sizes), [actions.continuous, len(actions.part_of)]
        self.register_buffer("part_of", torch.tensor(actions.part_of), persistent=False)
        self.torso = Torso(task, config.network.model_copy(update={"hidden": ()}))
        memory = config.agent.memory
        self.core = nn.GRUCell(self.torso.width, memory) if memory else None
        inputs = self.torso.width + memory
        self.heads = dense_network(inputs, config.network, sum(self.widths), 2, head_scale=0.01)
        self.log_std = nn.Parameter(torch.full([actions.continuous], config.agent.first_std).log())
        self.returns, own = PopArt(), task.correction
        for name, value in ("prior", own.prior if own else 0), ("reach", own.reach if own else 1):
            self.register_buffer(name, torch.tensor(value).float(), persistent=False)

    def forward(self, seen: Tensors, memory: Tensor) -> tuple[Outputs, Tensor]:
        """From `frames`, `first` and any `legal`, as [batch, time, ...]."""
        features = self.torso(seen["frames"].flatten(0, 1))
        if self.core is not None:
            states, steps = [], features.unflatten(0, seen["first"].shape).unbind(1)
            for now, first in zip(steps, seen["first"].unbind(1), strict=True):
                states.append(memory := self.core(now, memory * ~first[:, None]).float())
            features = torch.cat([features, torch.stack(states, 1).flatten(0, 1)], 1)
        scores, values = self.heads(features.expand(2, -1, -1))
        mean, logits = scores.split(self.widths, 1)
        if self.parts:
            legal = seen["legal"].flatten(0, 1) if "legal" in seen else None
            logits = log_softmax_by_part(
                logits=logits + self.prior, legal=legal, part_of=self.part_of, parts=self.parts
            )
        return Outputs(mean, logits, values[:, 0]), memory

    def log_prob(self, outputs: Outputs, raw: Tensor, places: Tensor) -> Tensor:
        """Of the Box entries before their clipping, and the parts' choices. Up to a constant."""
        total = outputs.log_probs.gather(1, places).sum(1)
        if not self.widths[0]:
            return total
        noise = (raw - outputs.mean) / self.log_std.exp()
        return total - 0.5 * noise.square().sum(1) - self.log_std.sum()

    def entropy(self, outputs: Outputs) -> Tensor:
        of_gaussians = (self.log_std + 0.5 * np.log(2 * np.pi * np.e)).sum()
        return of_gaussians - (outputs.log_probs.exp() * outputs.log_probs).sum(1)  # type: ignore[no-any-return]


class ActingState(NamedTuple):
    stack: Array
    memory: Array


class Ppo(Agent[PpoSettings]):
    Settings = PpoSettings
    handles = "composite"
    corrects = takes_constraints = compiles = True
    policy: ActorCritic
    largest_reward: Tensor
    rate_factor: Tensor

    def __init__(self, config: Config[PpoSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        assert isinstance(self.task.actions, VectorActions)
        self.actions, settings = self.task.actions, self.settings
        steps = settings.sequence if settings.memory else 1
        self.window = Window(history=config.network.frames - 1, steps=steps, stride=steps)
        self.memory_shape = (settings.memory,)
        self.policy = ActorCritic(self.task, config, self.actions)
        if config.replay.batch_size < 2:
            raise ConfigError(
                "ppo compares the steps of a batch, so replay.batch_size must exceed 1."
            )
        batch = ceil(config.replay.batch_size / steps)
        batches = ceil(settings.rollout / (batch * steps))
        self.rounds = Rounds(batch=batch, batches=batches, epochs=settings.epochs)

    def layout(self) -> Layout:
        """`actor.segment` counts steps, with a core too."""
        segment = ceil(self.config.actor.segment / self.window.steps)
        return super().layout().model_copy(update={"segment": segment, "rounds": self.rounds})

    def window_columns(self) -> Columns:
        each = Column(dtype="float32", shape=(steps := self.window.steps,))
        return dict.fromkeys(["log_prob", "advantage", "value"], each) | {
            "raw": Column(dtype="float32", shape=(steps, self.actions.continuous)),
            "memory": Column(dtype="float32", shape=self.memory_shape),
            UPDATES: Column(dtype="int64"),
        }

    def initial_state(self, envs: int) -> ActingState:
        memory = np.zeros((envs, *self.memory_shape), np.float32)
        return ActingState(super().initial_state(envs), memory)

    @torch.inference_mode()
    def act(self, step: Arrays, state: ActingState, context: Context) -> Decision:
        stack, legal, policy = push_frame(state.stack, step), step.get(MASK), self.policy
        seen = {"frames": stack, "first": step["first"]} | (
            {} if legal is None else {"legal": legal}
        )
        shown = {name: self.tensor(array[:, None]) for name, array in seen.items()}
        outputs, memory = policy(shown, self.tensor(state.memory))
        raw, log_probs = outputs.mean.numpy(force=True), outputs.log_probs.numpy(force=True)
        scores, log_prob = log_probs, np.zeros(len(stack), np.float32)
        if context.exploration is not None and self.actions.continuous:
            log_std = policy.log_std.numpy(force=True)
            noise = context.rng.standard_normal(raw.shape, np.float32)
            raw = raw + np.exp(log_std) * noise
            log_prob -= 0.5 * np.square(noise).sum(1) + log_std.sum()
        if context.exploration is not None and policy.parts:
            scores = log_probs + context.rng.gumbel(size=log_probs.shape)
        action = self.actions.choose(
            (raw / policy.reach.numpy(force=True)).clip(-1, 1), scores, legal
        )
        if policy.parts:
            log_prob += np.take_along_axis(log_probs, self.actions.places(action), 1).sum(1)
        extras = {"raw": raw, "log_prob": log_prob, "memory": state.memory}
        extras["value"] = policy.returns(outputs.value).numpy(force=True)
        extras[UPDATES] = np.full(len(stack), context.updates)
        return Decision(action, ActingState(stack, memory.numpy(force=True)), extras)

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        outputs, memory = self.policy({n: seen[n][:, None] for n in ("frames", "first")}, memory)
        return torch.cat(
            [(outputs.mean / self.policy.reach).clamp(-1, 1), outputs.log_probs], 1
        ), memory

    def prepare(self, segment: Arrays) -> Arrays:
        own = {name: column[:, self.window.lead :] for name, column in segment.items()}
        advantage = generalized_advantages(
            reward=self.settings.shaped(own["reward"]),
            value=own["value"],
            last=own["last"],
            terminal=own["terminal"],
            gamma=self.settings.gamma,
            trace=self.settings.gae_lambda,
        )
        newest = own[UPDATES].max(1, keepdims=True)  # blank rows have none of their own
        own[UPDATES] = np.where(own["last"], newest, own[UPDATES])
        values = {name: own[name][:, :-1] for name in self.window_columns().keys() - {"advantage"}}
        windows = len(advantage), advantage.shape[1] // self.window.steps, self.window.steps
        values = {
            name: array.reshape(*windows, *array.shape[2:])
            for name, array in (values | {"advantage": advantage}).items()
        }
        return values | {"memory": values["memory"][:, :, 0], UPDATES: values[UPDATES].min(2)}

    def start_learning(self) -> None:
        self.proximal = frozen_copy(self.policy)
        self.optimizer = Optimizer(self.policy.parameters(), self.config.optimizer)
        self.register_buffer("largest_reward", torch.zeros((), device=self.device))
        self.register_buffer("rate_factor", torch.ones((), device=self.device))

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        own = slice(self.window.lead, -1)
        now = np.broadcast_to(np.arange(self.window.length)[own], rows["last"][:, own].shape)
        times = stack_times(rows["first"], now, self.config.network.frames)
        frames = rows_at(rows["obs"], times.reshape(len(times), -1))
        batch = windows | {
            "frames": frames.reshape(*times.shape, *frames.shape[2:]),
            "first": rows["first"][:, own],
            "reward": self.settings.shaped(rows["reward"][:, own.start + 1 :]),
            "counts": (~rows["last"][:, own]).astype(np.float32),
            "places": self.actions.places(rows["action"][:, own].reshape(-1, self.actions.count)),
        }
        return batch | ({"legal": rows[MASK][:, own]} if MASK in rows else {})

    def before_update(self, batch: Tensors, updates: int) -> None:
        self.largest_reward.clamp_(min=batch["reward"].abs().max())
        if updates % FIT_EVERY == 0 and self.largest_reward:
            self.policy.returns.fit((batch["value"] + batch["advantage"])[batch["counts"] > 0])
            self.policy.returns.scale.clamp_(min=FLOOR * self.largest_reward)
        if updates % self.rounds.updates == 0:
            self.policy.torso.fit(batch["frames"][batch["counts"] > 0])
            copy_weights(self.policy, into=self.proximal)

    def learn(self, batch: Tensors) -> UpdateResult:
        settings, policy, taken = self.settings, self.policy, batch["raw"].flatten(0, 1)
        share = batch["counts"].flatten() / batch["counts"].sum()

        def mean(values: Tensor) -> Tensor:
            return (share * values).sum()

        with torch.no_grad():
            proximal, _ = self.proximal(batch, batch["memory"])
            proximal_log_prob = self.proximal.log_prob(proximal, taken, batch["places"])
            advantage = batch["advantage"].flatten()
            target = policy.returns.normalize(batch["value"].flatten() + advantage)
            advantage = advantage - mean(advantage)
            spread = mean(advantage.square()).sqrt() + FLOOR * self.largest_reward
            # Before any reward, they are only the critic's noise.
            advantage = (advantage / spread).where(self.largest_reward > 0, 0)
        outputs, _ = policy(batch, batch["memory"])
        log_prob = policy.log_prob(outputs, taken, batch["places"])
        losses = clipped_surrogate_loss(
            log_prob=log_prob,
            proximal_log_prob=proximal_log_prob,
            behaviour_log_prob=batch["log_prob"].flatten(),
            advantage=advantage,
            clip=settings.clip,
        )
        value_loss = mean((outputs.value - target).square())
        entropy = mean(policy.entropy(outputs))
        loss = mean(losses) + settings.value_weight * value_loss
        if bonus := max(settings.entropy_bonus, SUPPLE_BONUS * bool(self.task.constraints)):
            loss = loss - bonus * entropy
        metrics = {"loss": loss, "value_loss": value_loss, "entropy": entropy}
        metrics["value"] = policy.returns(mean(outputs.value))
        metrics["kl"] = mean((log_prob - proximal_log_prob).square()) / 2
        metrics = {name: value.detach() for name, value in metrics.items()}
        metrics |= self._descend(loss, metrics["kl"])
        return UpdateResult(metrics, torch.zeros_like(batch["weights"]))

    def _descend(self, loss: Tensor, kl: Tensor) -> dict[str, Tensor]:
        """Clipping alone does not bound a round: the smaller the noise, the further a step goes."""
        if target := self.settings.target_kl:
            excess = (kl / target - 1).nan_to_num_(0.0).clamp_(max=MOST_EXCESS)
            self.rate_factor.mul_(1 - RATE_GAIN * excess).clamp_(LEAST_RATE_FACTOR, 1)
        metrics = self.optimizer.descend(self.optimizer.gradient(loss), self.rate_factor)
        if self.settings.least_std:
            self.policy.log_std.detach().clamp_(min=log(self.settings.least_std))
        return metrics
