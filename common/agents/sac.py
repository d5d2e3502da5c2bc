"""Soft actor-critic (Haarnoja et al. 2018), for any mix of continuous and discrete actions.

The policy has a squashed Gaussian for the entries of Boxes, and a softmax for each discrete part.
A critic takes the continuous entries as inputs, and gives a value plus a term for each discrete
choice. So its mean over the discrete parts is exact, and costs the sum of their sizes.
"""

from math import inf, log
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from apex_mesh.common.base.settings import Config, NetworkSettings, Share
from apex_mesh.common.nn.encoders import Torso
from apex_mesh.common.nn.ensemble import StackedLayers, dense_network
from apex_mesh.common.nn.optimizer import Optimizer
from apex_mesh.common.nn.popart import PopArt
from apex_mesh.common.nn.targets import frozen_copy, move_weights
from apex_mesh.common.protocol.layout import Window
from apex_mesh.common.protocol.wire import Array, Arrays
from apex_mesh.common.rl.actor_critic import CriticSettings
from apex_mesh.common.rl.agent import Agent, Context, Decision, Tensors, UpdateResult
from apex_mesh.common.rl.correlated_noise import next_noise
from apex_mesh.common.rl.distributions import (
    gumbel,
    log_softmax_by_part,
    squashed_gaussian,
)
from apex_mesh.common.rl.transitions import ReturnSettings, transitions
from apex_mesh.common.rl.windows import push_frame
from apex_mesh.common.spaces.masks import MASK
from apex_mesh.common.spaces.task import TaskSpec
from apex_mesh.common.spaces.vector_actions import VectorActions

LOWEST_LOG_STD, HIGHEST_LOG_STD = -5.0, 0.7
FIRST_TEMPERATURE, TEMPERATURE_RATE, TEMPERATURE_RANGE = 3.0, 0.01, (1e-7, 1e2)
"""The first and the last are in units of the values' scale."""
CORRECTING_TEMPERATURE, WARM_TEMPERATURE = 0.1, 0.01
"""The first for a correction, whose small gains a large bonus would drown for thousands of updates,
and for a policy that is already good. That one's entropy has its final target at once."""
COLDEST, HOTTEST, ENTROPY_LEEWAY = 0.007, 0.02, (-2.3, 1.05)
"""A correction's entropy leaves its final target by up to the last, to keep the temperature between
the first two. Its noise then shrinks where precision pays, and stays where actions hardly show."""
FIT_EVERY, LOOK_EVERY = 8, 1000
PATIENCE, SETTLING_SHARE = 3, 0.25
"""Entropy falls this many times more slowly while no episode has terminated. Its time constant is
at most this share of a limit, so that a short run ends with a precise policy too."""


LEANING, USUAL_LEANING, WIDENING, NARROWEST = 0.7, 0.02, 0.03, 0.25
"""A correction's range widens while its mean exceeds this share of it in more than this share of
the states, by this much per unit of that excess. Otherwise it narrows, down to the last."""
SLUGGISH_NOISE = 2.5
"""Where actions show late, the noise lasts this many times as long as a return."""


class SacSettings(CriticSettings, ReturnSettings):
    critic_hidden: tuple[PositiveInt, ...] = Field((128, 128), min_length=1)
    """The layer widths of each critic. `network.hidden` has the policy's."""
    tau: float = Field(0.03, gt=0, le=1)
    """The share by which the target critics move to the critics in each update."""
    pessimism: Share | None = None
    """A value is the critics' mean at 0, and the lower at 1. Unset, the run chooses."""
    policy_every: PositiveInt = 2
    """The policy learns in one of this many updates, and the critics in all."""
    entropy: tuple[float, float] = (0.6, -0.7)
    """The target entropy of each Box entry in [-1, 1], at first and in the end. Uniform is 0.69."""
    discrete_entropy: tuple[Share, Share] = (0.8, 0.1)
    """The same for discrete parts, as a share of the entropy of a uniform legal choice."""
    entropy_updates: PositiveInt = 5000
    """The time constant of both, in updates. It is tripled while no episode has terminated."""
    one_step_after: PositiveInt = 10_000
    """If no episode has terminated by this update, targets span one step and not `n_step`."""
    noise_steps: float = Field(50, ge=1)
    """The steps for which noise persists in the most exploring env. In the least, it is white."""
    sluggish: bool = False
    """For actions that show late: noise outlasts `n_step`, and a correction widens with caution."""


class Draw(NamedTuple):
    """Actions from the policy, as a critic takes them."""

    continuous: Tensor
    probs: Tensor
    """[batch, choices]: of the discrete parts, which are averaged over and not drawn."""
    entropy: Tensor
    """[batch, 2]: of the continuous entries, estimated from this draw, and of the parts."""
    mean: Tensor
    """Of the continuous entries, before they are squashed."""


class SoftPolicy(nn.Module):
    """Its `torso` is the scaling or the convolutions, which only the critics' loss trains."""

    part_of: Tensor
    prior: Tensor | None
    """For corrections: the log-probability of each discrete choice."""
    widths_used: Tensor | None
    """For corrections: [2, entries], how far down and up the policy goes, before the sinh."""

    def __init__(self, task: TaskSpec, settings: NetworkSettings, actions: VectorActions) -> None:
        super().__init__()
        self.parts = len(actions.sizes)
        self.widths = [actions.continuous, actions.continuous, len(actions.part_of)]
        self.register_buffer("part_of", torch.tensor(actions.part_of), persistent=False)
        self.torso = Torso(task, settings.model_copy(update={"hidden": ()}))
        self.head = dense_network(self.torso.width, settings, sum(self.widths), 1, head_scale=0.01)
        prior = torch.tensor(own.prior).float() if (own := task.correction) else None
        self.register_buffer("prior", prior, persistent=False)
        self.register_buffer("widths_used", torch.ones(2, actions.continuous) if own else None)

    def widened(self, squashed: Tensor) -> Tensor:
        """From [-1, 1] to what the critics see."""
        used = self.widths_used
        return squashed if used is None else squashed * used[1].where(squashed > 0, used[0])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The Gaussians' means and log deviations, and the logits."""
        mean, spread, logits = self.head(features[None])[0].split(self.widths, 1)
        log_std = (2 * spread + 2).sigmoid() * (HIGHEST_LOG_STD - LOWEST_LOG_STD) + LOWEST_LOG_STD
        return mean, log_std, logits if self.prior is None else logits + self.prior

    def draw(self, features: Tensor, legal: Tensor | None) -> Draw:
        mean, log_std, logits = self(features)
        action, entropy = squashed_gaussian(
            mean=mean, log_std=log_std, noise=torch.randn_like(mean)
        )
        if not self.parts:
            return Draw(self.widened(action), logits, entropy[:, None], mean)
        log_probs = log_softmax_by_part(
            logits=logits, legal=legal, part_of=self.part_of, parts=self.parts
        )
        probs = log_probs.exp()
        of_parts = -(probs * log_probs).sum(1)
        if self.prior is not None:  # the bonus then pulls towards the prior, and not to uniform
            prior, most = self.legal_prior(legal)
            of_parts = of_parts + (probs * prior).sum(1) + most
        return Draw(self.widened(action), probs, torch.stack([entropy, of_parts], 1), mean)

    def legal_prior(self, legal: Tensor | None) -> tuple[Tensor, Tensor]:
        """Its log-probabilities, and its entropy [batch]. It is uniform without a baseline."""
        logits = torch.zeros_like(self.part_of).float() if self.prior is None else self.prior
        logits = logits[None] if legal is None else logits.expand_as(legal)
        prior = log_softmax_by_part(
            logits=logits, legal=legal, part_of=self.part_of, parts=self.parts
        )
        return prior, -(prior.exp() * prior).sum(1)


def twin_values(
    critics: StackedLayers, features: Tensor, continuous: Tensor, probs: Tensor
) -> Tensor:
    """Q = V(s, continuous) + sum over choices c of probs(c) A_c(s, continuous), as [2, batch]."""
    outputs: Tensor = critics(torch.cat([features, continuous], 1).expand(2, -1, -1))
    if not probs.shape[1]:
        return outputs.squeeze(2)
    return outputs[..., 0] + (outputs[..., 1:] * probs).sum(2)


class ActingState(NamedTuple):
    stack: Array
    noise: Array
    paid: Array
    """Whether the episode has had a reward above 0."""
    terminates: Array
    """Whether any episode has."""


class Sac(Agent[SacSettings]):
    Settings = SacSettings
    handles = "composite"
    picks_frames = takes_demonstrations = corrects = takes_constraints = compiles = True
    policy: SoftPolicy
    reach: Tensor
    """Of each continuous entry of a correction, and otherwise 1."""
    temperature: Tensor
    """What a nat of each kind of entropy is worth, in the rewards' own unit."""
    pessimism: Tensor
    terminates: Tensor
    """1 once a batch has held a termination."""

    def __init__(self, config: Config[SacSettings], task: TaskSpec) -> None:
        super().__init__(config, task)
        assert isinstance(self.task.actions, VectorActions)
        self.actions = self.task.actions
        self.window = Window(history=config.network.frames - 1, lookahead=self.settings.n_step)
        self.policy = SoftPolicy(self.task, config.network, self.actions)
        self._returns, own = self.settings, self.task.correction
        self.gains_from_bfloat16 = not own  # rounding would hide a correction's small gains
        self._is_warm_start = bool(config.run.init_from and config.optimizer.warmup)
        self._reach = np.float32(own.reach if own else 1)
        self.register_buffer("reach", torch.tensor(self._reach), persistent=False)

    def exploration(self, ladder: Array, env_steps: int) -> Array:
        return np.asarray(self.settings.noise_steps ** (1 - ladder))

    def initial_state(self, envs: int) -> ActingState:
        noise = np.zeros((envs, sum(self.policy.widths[1:])), np.float32)
        return ActingState(super().initial_state(envs), noise, *np.zeros((2, envs), bool))

    @torch.inference_mode()
    def act(self, step: Arrays, state: ActingState, context: Context) -> Decision:
        stack, noise = push_frame(state.stack, step), state.noise
        paid = ~step["first"] & (state.paid | (step["reward"] > 0))
        terminates = state.terminates | step["terminal"]
        mean, log_std, logits = self.policy(self.policy.torso(self.tensor(stack)))
        if context.exploration is not None:
            # A sustained push also finds dead ends, which only a termination gets an env out of.
            steps = np.where(paid & ~terminates, 1, context.exploration)
            steps = steps.clip(min=SLUGGISH_NOISE * self.settings.n_step * self.settings.sluggish)
            noise = next_noise(noise=noise, steps=steps, first=step["first"], rng=context.rng)
            for_mean, for_logits = self.tensor(noise).split(self.policy.widths[1:], 1)
            mean, logits = mean + log_std.exp() * for_mean, logits + gumbel(for_logits)
        scores = self._entries(mean).numpy(force=True), logits.numpy(force=True)
        action = self.actions.choose(*scores, step.get(MASK))
        return Decision(action, ActingState(stack, noise, paid, terminates), {})

    def score_actions(self, seen: Tensors, memory: Tensor) -> tuple[Tensor, Tensor]:
        mean, _, logits = self.policy(self.policy.torso(seen["frames"]))
        return torch.cat([self._entries(mean), logits], 1), memory

    def _entries(self, raw: Tensor) -> Tensor:
        return (self.policy.widened(raw.tanh()) / self.reach).clamp(-1, 1)

    def start_learning(self) -> None:
        policy, optimizer = self.policy, self.config.optimizer
        network = self.config.network.model_copy(update={"hidden": self.settings.critic_hidden})
        inputs, outputs = policy.torso.width + policy.widths[0], 1 + policy.widths[2]
        self.critics = dense_network(inputs, network, outputs, 2, head_scale=0.1).to(self.device)
        self.targets, self.popart = frozen_copy(self.critics), PopArt().to(self.device)
        self.optimizer = Optimizer(policy.head.parameters(), optimizer)
        critics_weights = *self.critics.parameters(), *policy.torso.parameters()
        self.critic_optimizer = Optimizer(critics_weights, self.settings.for_critic(optimizer))
        self.register_buffer("temperature", torch.zeros(1 + bool(policy.parts), device=self.device))
        for name in "pessimism", "terminates":
            self.register_buffer(name, torch.zeros((), device=self.device))
        self._trusted = torch.ones((), device=self.device)
        limit = min(self.config.stop.max_updates or inf, self.config.stop.max_steps or inf)
        self._longest_settling = torch.tensor(SETTLING_SHARE * limit, device=self.device)

    def assemble(self, rows: Arrays, windows: Arrays) -> Arrays:
        returns = self._returns
        needed = {
            name: part[:, : self.window.lead + 1 + returns.n_step] for name, part in rows.items()
        }
        batch = transitions(needed, self.window, returns)
        action = batch.pop("action")
        chosen = np.zeros((len(action), *self.actions.legal_shape), np.float32)
        np.put_along_axis(chosen, self.actions.places(action), 1, axis=1)
        batch |= {
            "continuous": action[:, : self.actions.continuous] * self._reach,
            "chosen": chosen,
        }
        return batch | ({"legal": rows[MASK][:, self.window.lead]} if MASK in rows else {})

    def before_update(self, batch: Tensors, updates: int) -> None:
        self.phase = "critics" if updates % self.settings.policy_every else "critics and policy"
        if updates % FIT_EVERY == 0:
            self.policy.torso.fit(batch["frames"])
            self._trusted.fill_(self.trusted_reach)
            self.terminates.clamp_(min=(batch["discount"] == 0).any())
            # Where nothing can fail and there is no policy to lose, caution only slows.
            usual = 1 if self.task.correction or self._is_warm_start else self.terminates
            given = self.settings.pessimism
            self.pessimism.fill_(usual if given is None else given)
        if updates % LOOK_EVERY == 0 or self._returns is self.settings:  # it waits for the device
            short = updates >= self.settings.one_step_after and not self.terminates
            short &= not self.settings.sluggish
            self._returns = self.settings.model_copy(update={"n_step": 1} if short else {})
        if updates == 0 and not self.popart.batches:  # critics that it took over have both
            self.popart.fit(batch["reward"])
            first = CORRECTING_TEMPERATURE if self.task.correction else FIRST_TEMPERATURE
            first = WARM_TEMPERATURE if self._is_warm_start else first
            self.temperature += first * self.popart.scale

    def learn(self, batch: Tensors) -> UpdateResult:
        target, features = self.soft_target(batch), self.policy.torso(batch["frames"])
        q = twin_values(self.critics, features, batch["continuous"], batch["chosen"])
        error = self.popart.normalize(target) - q
        loss = (batch["weights"] * error.square()).mean()
        metrics = {"loss": loss.detach(), "q": self.popart(q.detach().mean())}
        metrics |= self.critic_optimizer.step(loss)
        move_weights(self.critics, into=self.targets, share=self.settings.tau)
        if self.phase != "critics":
            self.popart.fit(target, (self.critics, self.targets))
            metrics |= self._learn_policy(features.detach(), batch.get("legal"))
        return UpdateResult(metrics, error.detach().abs().mean(0))

    @torch.no_grad()
    def soft_target(self, batch: Tensors) -> Tensor:
        """R + discount * (Q(s', a') + temperature * entropy(s')), for a' from the policy.

        The entropy is raised to a mean of 0 if need be, or ending an episode would spare a cost.
        """
        features = self.policy.torso(batch["end_frames"])
        draw = self.policy.draw(features, batch.get("end_legal"))
        value = self.popart(self._value(self.targets, features, draw))
        value += ((draw.entropy - draw.entropy.mean(0).clamp(max=0)) * self.temperature).sum(1)
        return torch.addcmul(batch["reward"][:, 0], batch["discount"][:, 0], value)

    def _value(self, critics: StackedLayers, features: Tensor, draw: Draw) -> Tensor:
        q = twin_values(critics, features, draw.continuous, draw.probs)
        return q.mean(0).lerp(q.amin(0), self.pessimism)

    def _learn_policy(self, features: Tensor, legal: Tensor | None) -> Tensors:
        draw, scale = self.policy.draw(features, legal), self.popart.scale
        entropy = draw.entropy.mean(0)
        bonus = (entropy * (self.temperature / scale)).sum()
        stepped = self.optimizer.step(-self._value(self.critics, features, draw).mean() - bonus)
        excess = self._excess_entropy(entropy.detach(), legal).nan_to_num_().clamp_(-1, 1)
        self.temperature.mul_((-TEMPERATURE_RATE * excess).exp_())
        self.temperature.clamp_(*(bound * scale for bound in TEMPERATURE_RANGE))
        if (used := self.policy.widths_used) is not None:
            means = draw.mean.detach().tanh()
            leaning = (torch.stack([-means, means]) > LEANING).float().mean(1)
            used += WIDENING * (leaning - USUAL_LEANING) * used.clamp(max=1)
            used.clamp_(min=NARROWEST).clamp_(max=self.reach.minimum(self._trusted))
        return {"policy_grad_norm": stepped["grad_norm"], "entropy": entropy.detach().sum()}

    def _excess_entropy(self, entropy: Tensor, legal: Tensor | None) -> Tensor:
        """Over each kind's target, in the unit of its setting."""
        settings, policy = self.settings, self.policy
        updates = settings.entropy_updates * (PATIENCE - (PATIENCE - 1) * self.terminates)
        updates = updates.minimum(self._longest_settling)
        left = (self.critic_optimizer.steps / -updates).exp_() * (not self._is_warm_start)

        def excess(level: Tensor, first: float, last: float) -> Tensor:
            return level - last - (first - last) * left

        level = entropy[0] / max(1, policy.widths[0])
        if rules := self.task.rules:  # between two decisions it is that of uniform actions
            level = log(2) + rules.hold * (level - log(2))
        first, last = settings.entropy
        excesses = [excess(level, first, last)]
        if self.task.correction and not settings.sluggish:
            over_least, over_most = (excess(level, first, last + more) for more in ENTROPY_LEEWAY)
            heat = self.temperature[0] / self.popart.scale
            cooling, warming = (heat / HOTTEST).log(), (heat / COLDEST).log()
            excesses[0].clamp_(cooling.minimum(over_least), warming.maximum(over_most))
        if policy.parts:
            most = policy.legal_prior(legal)[1].mean()
            excesses.append(excess(entropy[1] / most, *settings.discrete_entropy))
        return torch.stack(excesses)
