"""One measured number, beside what it should be."""

from msgspec import Struct


class Figure(Struct, frozen=True, omit_defaults=True):
    name: str
    # None if it couldn't be measured; the note then says why.
    value: float | None
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    note: str = ""

    @property
    def missed(self) -> bool:
        if self.value is None:
            return False
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    def __str__(self) -> str:
        text = "not measured" if self.value is None else f"{self.value:g} {self.unit}".rstrip()
        for word, target in (("at least", self.at_least), ("at most", self.at_most)):
            if target is not None:
                text += f", {'misses' if self.missed else 'for'} the target of {word} {target:g}"
        return f"{self.name}: {text}" + (f" ({self.note})" if self.note else "")
