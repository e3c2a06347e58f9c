"""Changes to a ledger that are only supposed, and the log by which they are undone."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Self

from kubeplace.placement.providers import Inventory, Provider, Uses

if TYPE_CHECKING:
    from kubeplace.placement.ledger import Ledger

# Sets one entry back to the value that it had. It may be called more than once.
Undo = Callable[[], object]


class LedgerWhatIf:
    """Inside a `with` block the ledger wakes no watcher, and at its end every change is undone.

    What-ifs nest. Never await inside one, or real changes would mix with the supposed ones.
    """

    def __init__(self, ledger: "Ledger") -> None:
        self._ledger = ledger
        self._log: list[Undo] = []

    def __enter__(self) -> Self:
        ledger = self._ledger
        # Watchers hear of real changes to providers when the ledger settles, and must not miss those.
        ledger.settle()
        self._watchers, self._relief = ledger.watchers, ledger.relief
        ledger.watchers = []
        return self

    def __exit__(self, *_: object) -> None:
        self.rollback(0)
        self._ledger.watchers, self._ledger.relief = self._watchers, self._relief

    def mark(self) -> int:
        """Return the present point in the log, for `rollback`."""
        return len(self._log)

    def rollback(self, mark: int) -> None:
        """Undo every change that was made after `mark`, the latest first."""
        while len(self._log) > mark:
            self._log.pop()()

    def allocate(self, consumer: str, uses: Uses) -> None:
        """Replace what a consumer uses in the ledger, and change nothing else."""
        self._log.append(self._ledger.saved(consumer))
        self._ledger.allocate(consumer, uses)

    def set_provider(self, name: str, provider: Provider | None) -> None:
        change = partial(self._restructure, self._ledger.set_provider, name)
        self._log.append(partial(change, self._ledger.forest.providers.get(name)))
        change(provider)

    def set_inventory(self, provider: str, resource_class: str, inventory: Inventory | None) -> None:
        change = partial(self._restructure, self._ledger.set_inventory, provider, resource_class)
        self._log.append(partial(change, self._ledger.forest.inventories(provider).get(resource_class)))
        change(inventory)

    def _restructure(self, setter: Callable[..., None], *arguments: object) -> None:
        setter(*arguments)
        # A mirror counts the pods of a rebuilt node again, which would overwrite what is supposed of them.
        self._ledger.take_rebuilt_nodes()
