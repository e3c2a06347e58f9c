"""The traits that name a card's model, so that `T4` finds a `Tesla-T4` and `A10` does not find an `A100`."""

from functools import lru_cache
from itertools import dropwhile

from kubeplace.placement.forest import Forest
from kubeplace.placement.measure import card_of
from kubeplace.placement.names import custom

_BRANDS = frozenset({"NVIDIA", "TESLA", "GEFORCE", "AMD", "INSTINCT"})
# The chips whose GPU uses the host's memory: NVIDIA's DGX Spark and Jetsons, and AMD's APU.
_UNIFIED = frozenset({"GB10", "ORIN", "THOR", "XAVIER", "MI300A"})


def _words(model: str) -> list[str]:
    words = custom(model).split("_")[1:]
    return list(dropwhile(_BRANDS.__contains__, words)) or words


def model_trait(model: str) -> str:
    return custom("_".join(["GPU", *_words(model)]))


@lru_cache(maxsize=1024)
def model_traits(product: str) -> frozenset[str]:
    """Return the traits of the product without its brand and of its chip: `A100_SXM4_40GB` and `A100`."""
    words = _words(product)
    traits = {model_trait(product)}
    chip = next((i for i, word in enumerate(words) if any(map(str.isdigit, word))), None)
    # A slice of a card is not that card.
    if chip is not None and "MIG" not in words:
        traits.add(model_trait("_".join(words[: chip + 1])))
    return frozenset(traits)


class ModelNames:
    """Gives the name under which reports count each card. `Tesla-T4` and `Tesla T4` are one model."""

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        spellings = {one.device.model for one in forest.providers.values() if one.device and one.device.model}
        of_trait = {model_trait(spelling): spelling for spelling in sorted(spellings)}
        self.by_spelling = {spelling: of_trait[model_trait(spelling)] for spelling in spellings}

    def of(self, provider: str) -> str:
        """Return the model of the physical card that a provider is or is a slice of; empty if unknown."""
        card = self._forest.providers.get(card_of(self._forest, provider))
        spelling = (card and card.device and card.device.model) or ""
        return self.by_spelling.get(spelling, spelling)


def has_unified_memory(product: str) -> bool:
    return not _UNIFIED.isdisjoint(_words(product))


def compute_slices(product: str) -> int:
    """Return into how many MIG slices the compute of such a card divides."""
    words = _words(product)
    return 4 if "A30" in words or {"PRO", "6000"} <= set(words) else 7


def capability_trait(version: str) -> str:
    return custom(f"CUDA_COMPUTE_CAPABILITY_{version}")


def shell_trait(shell: str) -> str:
    return _fpga_trait("SHELL", shell)


def function_trait(function: str) -> str:
    """Return the trait of a board that holds this function now."""
    return _fpga_trait("FUNCTION", function)


def accepts_trait(function: str) -> str:
    """Return the trait of a board that the agent can program with this function."""
    return _fpga_trait("ACCEPTS", function)


def _fpga_trait(what: str, name: str) -> str:
    """Return the trait without the name's dashes, since tools print one identifier both ways."""
    return custom(f"FPGA_{what}_{name.replace('-', '')}")
