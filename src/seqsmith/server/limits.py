"""Adds up what a request would cost, and refuses it before the model runs."""

from collections.abc import Iterable

from seqsmith.server.refusals import Refusal
from seqsmith.settings.schema import flag
from seqsmith.settings.serving import ServingSettings


class Budget:
    """One request's. Limits are named as the fields of `ServingSettings`."""

    def __init__(self, limits: ServingSettings) -> None:
        self.limits = limits
        self._spent: dict[str, int] = {}

    def check(self, limit: str, amount: int, what: str, param: str, remedy: str = "Ask for less") -> None:
        most = getattr(self.limits, limit)
        if amount > most:
            message = f"{what} is {amount:,}, and this server's limit is {most:,} ({flag(limit)}). {remedy}"
            raise Refusal(400, "limit_exceeded", message, param)

    def spend(self, limit: str, amount: int, what: str, param: str) -> None:
        """For the limits on a sum."""
        self._spent[limit] = self._spent.get(limit, 0) + amount
        self.check(
            limit, self._spent[limit], what, param, "Ask for less, or divide it among several requests"
        )

    def work(self, symbols: int, param: str) -> None:
        self.spend("max_work", symbols, "the number of symbols to read and write", param)

    def numbers(self, count: int, param: str) -> None:
        self.spend("max_numbers", count, "the count of numbers in the answer", param)

    def read(self, texts: Iterable[str], param: str) -> int:
        """Returns the characters in all."""
        lengths = list(map(len, texts))
        self.check(
            "max_prompt", max(lengths, default=0), "a text's length in characters", param, "Shorten it"
        )
        self.work(sum(lengths), param)
        return sum(lengths)
