"""Holds the replay ratio, whatever the speed and the number of the actors."""

from math import ceil

MOST_MESSAGES_AT_ONCE = 64


class RateLimiter:
    """Each transition after the warm-up earns `ratio` samples, and each batch spends some.

    Sampling needs a batch's worth of credit. Inserting is allowed up to a level above that, so
    at any moment one of the two can go on: no setting deadlocks.

    Up to `most_ratio`, a transition also earns spare samples. The learner spends those only when
    it would otherwise wait, and no actor ever waits for them.
    """

    def __init__(
        self, *, ratio: float, warmup: int, batch: int, message: int, most_ratio: float = 0
    ) -> None:
        """`batch` counts samples and `message` transitions. A `ratio` of 0 sets no limit."""
        self._ratio, self._warmup, self._batch, self._message = ratio, warmup, batch, message
        self.inserted = self.sampled = 0
        self._spare_ratio = max(0.0, most_ratio - ratio)
        self._spare_forfeited = 0.0
        self.spare_sampled = 0
        """Those of `sampled` that were spare."""

    @property
    def warm(self) -> bool:
        return self.inserted >= self._warmup

    @property
    def achieved(self) -> float | None:
        return self.sampled / self._counted if self._counted > 0 else None

    def can_sample(self) -> bool:
        return self.warm and (not self._ratio or max(self._credit, self._spare) >= self._batch)

    def messages_wanted(self) -> int:
        """Enough for one batch and one message to spare, which keeps the learner from idling."""
        if not self._ratio:
            return MOST_MESSAGES_AT_ONCE
        missing = (self._batch - self._credit) / self._ratio + self._message
        return min(MOST_MESSAGES_AT_ONCE, max(0, ceil(missing / self._message)))

    def start_with(self, transitions: int, demonstrations: int = 0) -> None:
        """Those of a restored replay count for the warm-up. Their credit was spent before."""
        self.inserted = min(transitions + demonstrations, self._warmup - (not transitions))

    def spend_batch(self) -> None:
        # Spare samples do not pile up, or a pause in the arrivals would spend them all on old data.
        self._spare_forfeited += max(
            0, self._spare - self._batch - 4 * self._message * self._spare_ratio
        )
        if self._ratio and self._credit < self._batch:
            self.spare_sampled += self._batch
        self.sampled += self._batch

    @property
    def _counted(self) -> int:
        return self.inserted - self._warmup

    @property
    def _credit(self) -> float:
        return self._counted * self._ratio - (self.sampled - self.spare_sampled)

    @property
    def _spare(self) -> float:
        return self._counted * self._spare_ratio - self.spare_sampled - self._spare_forfeited
