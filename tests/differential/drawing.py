"""What a study has drawn so far."""

from dataclasses import dataclass, field

import numpy as np

import ulterior

from .combinations import refused, undrawn


def _tags(options):
    values = {f"{name}={value}" for name, value in options.items() if isinstance(value, str | int)}
    return {*options, *(tag for tag in values if " " not in tag)}


@dataclass
class Draw:
    """The keywords for `fit`, and the *traits* that they do not show, such as special columns."""

    rng: np.random.Generator
    options: dict = field(default_factory=dict)
    traits: set = field(default_factory=set)

    @property
    def tags(self):
        """The traits, each keyword, and KEYWORD=VALUE for each that is a word or a whole number."""
        return self.traits | _tags(self.options)

    def __contains__(self, tag):
        return tag in self.tags

    def has(self, *tags):
        """Whether it has any of these."""
        return not self.tags.isdisjoint(tags)

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *values):
        return values[self.rng.integers(len(values))]

    def _gains(self, tags, probability):
        """Far less often if that is optional and would have it refused."""
        tags = self.tags | tags
        if probability < 1 and refused(tags) != refused(self.tags):
            probability /= 8
        return self.chance(probability) and not undrawn(tags)

    def trait(self, name, probability=1.0):
        """Perhaps give it this trait. It returns whether it then has it."""
        if self._gains({name}, probability):
            self.traits.add(name)
        return name in self.traits

    def option(self, name, probability, *values):
        """Perhaps give this keyword one of some values. It returns what the keyword then is."""
        option = {name: self.one_of(*values)}
        if self._gains(_tags(option), probability):
            self.options |= option
        return self.options.get(name)

    def fit(self, demos):
        """The product's fit, or None if it was rightly refused."""
        try:
            fit = ulterior.fit(demos, **self.options)
        except ulterior.InputError as error:
            assert refused(self.tags), f"it was refused for no known reason: {error}"
            return None
        assert not refused(self.tags), f"it was not refused, despite {refused(self.tags)}"
        return fit
