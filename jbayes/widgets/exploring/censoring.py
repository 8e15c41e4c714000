"""Censored outcomes in the checks: their flags, and replicates that are censored as the data is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from jbayes.graph import Input, Node, Random


def flags_of(node: Node) -> list[tuple[Input, int]]:
    """A line's flags of censoring, with -1 for the left and 1 for the right."""
    return [
        (flag, sign)
        for part in (node.dist.parts() if isinstance(node, Random) else ())
        for side, sign in (("left", -1), ("right", 1))
        if isinstance(flag := part.arguments.get(side), Input)
    ]


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Times of which some are right-censored. Each data set lies along the last axis."""

    times: np.ndarray
    censored: np.ndarray

    def survival(self, at: np.ndarray) -> np.ndarray:
        """The Kaplan-Meier estimate of the chance of exceeding each of some times.

        >>> FollowUp(np.array([1, 2, 3, 4]), np.array([0, 1, 0, 0]) > 0).survival(np.arange(5))
        array([1.   , 0.75 , 0.75 , 0.375, 0.   ])
        """
        times, steps = self._product_limit(of_censoring=False)
        places = np.apply_along_axis(np.searchsorted, -1, times, at, "right")
        return np.take_along_axis(steps, places, -1)

    def applied_to(self, replicates: np.ndarray) -> FollowUp:
        """Replicates of one data set, each cut off where its row's follow-up ends.

        That end is unknown for a row with an event. It is drawn from the Kaplan-Meier estimate of
        the censoring times, given that it is no earlier than the event.
        """
        times, steps = self._product_limit(of_censoring=True)
        chances = steps[np.searchsorted(times, self.times)]
        chances = chances * np.random.default_rng(0).random(len(times))
        drawn = np.r_[times, np.inf][np.searchsorted(-steps[1:], -chances)]
        ends = np.where(self.censored, self.times, drawn)
        return FollowUp(np.minimum(replicates, ends), replicates > ends)

    def _product_limit(self, of_censoring: bool) -> tuple[np.ndarray, np.ndarray]:
        """The times in order, and the estimate before the first and after each.

        At a tie the events come first.
        """
        order = np.lexsort((self.censored, self.times))
        ended = np.take_along_axis(self.censored, order, -1) == of_censoring
        steps = np.cumprod(1 - ended / np.arange(order.shape[-1], 0, -1), axis=-1)
        return np.take_along_axis(self.times, order, -1), np.insert(steps, 0, 1, axis=-1)
