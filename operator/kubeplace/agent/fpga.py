"""The functions that an administrator lets the agent program into FPGAs, and the programming."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Annotated

import msgspec

from kubeplace.agent.nri import RefusedError
from kubeplace.agent.programs import ProgramError, output_of
from kubeplace.api.models import function_trait, shell_trait
from kubeplace.api.reports import Card
from kubeplace.placement.errors import InputError

log = logging.getLogger(__name__)

_PROGRAM_SECONDS = 900


class Bitstream(msgspec.Struct, forbid_unknown_fields=True):
    """A function as built for one shell. `id` is what the board reports once it holds it."""

    function: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    shell: str
    id: str
    # {pciAddress} stands for the board's. Without a command, the entry only names the function.
    command: list[str] = []


def read_bitstreams(text: str) -> list[Bitstream]:
    try:
        return msgspec.json.decode(text, type=list[Bitstream])
    except (msgspec.DecodeError, UnicodeEncodeError) as error:
        raise InputError(f"--bitstreams: {error}") from None


class Programmer:
    """Programs FPGAs. `look_again` must return once the hardware has been read anew."""

    def __init__(self, bitstreams: list[Bitstream], look_again: Callable[[], Awaitable[None]]) -> None:
        self._bitstreams, self._look_again = bitstreams, look_again
        # By board.
        self._running: dict[str | None, asyncio.Task[None]] = {}
        self._failures: dict[str | None, str] = {}

    def described(self, board: Card) -> Card:
        fitting = self._for_shell(board)
        named = [b.function for b in fitting if _holds(board, b.id)]
        accepts = [b.function for b in fitting if b.command]
        return board.model_copy(update={"functions": [*board.functions, *named], "accepts": accepts})

    def require(self, board: Card, function: str) -> None:
        """Raise RefusedError unless the board holds the function, and start to program it if need be.

        Programming takes longer than the runtime waits, so the container is refused meanwhile.
        """
        if board.id in self._running:
            raise RefusedError(f"the FPGA {board.id} is being programmed")
        last_failure = self._failures.pop(board.id, "")
        if not function or _holds(self.described(board), function):
            return
        wanted = function_trait(function)
        found = [b for b in self._for_shell(board) if b.command and function_trait(b.function) == wanted]
        if not found:
            raise RefusedError(
                f"the FPGA {board.id} does not hold {function}, and cannot be programmed with it"
            )
        self._running[board.id] = asyncio.create_task(self._program(board, found[0]))
        again = f", again after {last_failure}" if last_failure else ""
        raise RefusedError(f"programming the FPGA {board.id} with {function}{again}")

    def _for_shell(self, board: Card) -> list[Bitstream]:
        return [
            b for b in self._bitstreams if board.shell and shell_trait(b.shell) == shell_trait(board.shell)
        ]

    async def _program(self, board: Card, bitstream: Bitstream) -> None:
        log.info("programming the FPGA %s with %s", board.id, bitstream.function)
        try:
            command = [word.replace("{pciAddress}", board.pci_address or "") for word in bitstream.command]
            await output_of(command, _PROGRAM_SECONDS)
            # Shown only if the board turns out to need another run.
            self._failures[board.id] = f"a run that should have left it with the id {bitstream.id}"
        except ProgramError as error:
            log.warning("cannot program the FPGA %s: %s", board.id, error)
            self._failures[board.id] = str(error)
        try:
            await self._look_again()
        finally:
            del self._running[board.id]


def _holds(board: Card, function: str) -> bool:
    return function_trait(function) in map(function_trait, board.functions)
