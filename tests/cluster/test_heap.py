import platform
import subprocess
import sys

import pytest

# In a process of its own, since the heap of the tests' process holds what earlier tests left.
SERVER = """
import asyncio, psutil
from kubeplace.cluster import event_loop, heap

async def main():
    blocks = [b"x" * size for size in [50_000] * 2_000]
    kept = blocks[19::20]
    del blocks
    before = psutil.Process().memory_info().rss
    for _ in range(5):
        await asyncio.sleep(0)
    print(before - psutil.Process().memory_info().rss)

heap._SECONDS_BETWEEN_TRIMS = 0
event_loop.run(main())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has malloc_trim")
def test_a_server_gives_back_the_holes_in_its_heap():
    returned = int(subprocess.check_output([sys.executable, "-c", SERVER]))
    assert returned > 80_000_000, "95 MB lay free between the blocks that are kept"
