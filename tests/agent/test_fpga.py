import asyncio
import sys

import pytest

from kubeplace.agent.fpga import Bitstream, Programmer
from kubeplace.agent.nri import RefusedError
from kubeplace.api.reports import Card
from tests.host import SHELL, ZSTD


def test_a_command_that_succeeds_without_loading_the_function_is_shown():
    board = Card(kind="FPGA", vendor="xilinx", index=0, id="board", shell=SHELL)

    async def second_refusal():
        looks = asyncio.Queue()
        bitstream = Bitstream("zstd", SHELL, ZSTD, [sys.executable, "-c", ""])
        programmer = Programmer([bitstream], lambda: looks.put(None))
        for _ in range(2):
            with pytest.raises(RefusedError) as refusal:
                programmer.require(board, "zstd")
            await looks.get()
        return str(refusal.value)

    assert ZSTD in asyncio.run(second_refusal())
