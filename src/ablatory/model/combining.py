"""How built-in ideas join a part, whether that part is built in or a user's.

An idea is a subclass that overrides one step. Several are combined by inheriting from them all, so
that each reaches the next through `super()`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from torch import nn

from ablatory.model.adapters import construct

if TYPE_CHECKING:
    from ablatory.config.schema import ModelConfig


@dataclass(frozen=True)
class Idea:
    key: str  # the setting that switches it on
    part: str
    cls: Any
    place: Literal["instead", "around", "inside"]
    """`instead`: it is the part, built as a user's would be. `around`: it adds to a step, and so
    comes before a user's class. `inside`: it replaces a step, and so comes after a user's class,
    whose `super()` finds it. These two have `setup(config, layer)` in place of a constructor."""
    when: Callable[[Any, int], object] | None = None  # of the settings and the layer
    needs: type[nn.Module] = nn.Module  # it leaves other parts alone

    def is_on(self, config: ModelConfig, layer: int) -> bool:
        # Choosing is no use of a setting, so it goes past `usage.py`, which watches for those.
        settings = SimpleNamespace(**object.__getattribute__(config, "__dict__"))
        return bool(self.when(settings, layer) if self.when else getattr(settings, self.key))


IDEAS: list[Idea] = []  # filled by ideas/catalogue.py, since ideas build on the parts they join


def with_ideas(
    part: str, config: ModelConfig, layer: int, make: Callable[[], nn.Module]
) -> nn.Module:
    """What `make` gives, or the idea that stands in for it, joined by the ideas that are on."""
    ideas = [idea for idea in IDEAS if idea.part == part and idea.is_on(config, layer)]
    stand_in = next((idea.cls for idea in ideas if idea.place == "instead"), None)
    module = construct(part, stand_in, config, {"layer": layer}) if stand_in else make()
    joining = [idea for idea in ideas if idea.place != "instead" and isinstance(module, idea.needs)]
    if joining:
        own: type = type(module)
        module.__class__ = _combined(own, *joining)  # a wrapper would rename its weights
    for idea in joining:
        if "setup" in vars(idea.cls):
            idea.cls.setup(module, config, layer)
    return module


@cache  # layers of one class share a compilation
def _combined(own: type, *ideas: Idea) -> type:
    around, inside = ([i.cls for i in ideas if i.place == place] for place in ("around", "inside"))
    is_inherited = any(issubclass(each, own) for each in inside)
    bases = (*around, *inside) if is_inherited else (*around, own, *inside)
    return type(own.__name__, bases, {"__module__": own.__module__})
