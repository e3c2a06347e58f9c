"""The agent as a device plugin, against a stand-in for the kubelet's sockets. tests/node has the real one."""

import asyncio
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

from grpclib.client import Channel, UnaryStreamMethod
from grpclib.const import Cardinality, Handler
from grpclib.server import Server

from kubeplace.agent import pod_resources as listing
from kubeplace.agent.advertising import Advertiser, slots_to_list
from kubeplace.agent.device_plugin import _Items, _Pairs, _Registration
from kubeplace.api.reports import Card, Slice
from tests.host import Host
from tests.manifests import NVIDIA

PER_CARD = "kubeplace.io/slots-per-card"
CARDS = [Card(kind="GPU", vendor="nvidia", index=n, resources=[NVIDIA]) for n in range(2)]


class Kubelet:
    def __init__(self, folder):
        self.folder, self.healthy, self.pods, self.watches = folder, {}, [], []
        self.listings = 0

    def __mapping__(self):
        def unary(answer, request):
            async def handle(stream):
                await stream.send_message(answer(await stream.recv_message()))

            return Handler(handle, Cardinality.UNARY_UNARY, request, bytes)

        return {
            "/v1beta1.Registration/Register": unary(self._register, _Registration),
            "/v1.PodResourcesLister/List": unary(self._list, _Items),
            "/v1.PodResourcesLister/GetAllocatableResources": unary(self._allocatable, _Items),
        }

    def _list(self, _):
        self.listings += 1
        return listing._Listing(self.pods)

    def _allocatable(self, _):
        return listing._Allocatable([listing._Devices(*pair) for pair in self.healthy.items()])

    def _register(self, plugin):
        self.watches.append(asyncio.create_task(self._watch(plugin)))
        return _Items()

    async def _watch(self, plugin):
        async with Channel(path=str(self.folder / plugin.endpoint), codec=listing.Codec()) as channel:
            method = UnaryStreamMethod(channel, "/v1beta1.DevicePlugin/ListAndWatch", _Items, _Pairs)
            try:
                async with method.open() as stream:
                    await stream.send_message(_Items(), end=True)
                    async for reply in stream:
                        self.healthy[plugin.resource] = [p.key for p in reply.pairs if p.value == "Healthy"]
            finally:
                self.healthy.pop(plugin.resource, None)


@asynccontextmanager
async def kubelet_and_advertiser(per_card):
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        kubelet, socket = Kubelet(Path(name)), Path(name, "kubelet.sock")
        server = Server([kubelet], codec=listing.Codec())
        await server.start(path=str(socket))
        view = SimpleNamespace(labels={}, managed=True, listed=[], pods={}, report=None)
        advertiser = Advertiser(view, Path(name), socket, per_card, lambda: None)
        yield kubelet, view, advertiser
        advertiser.withdraw()
        server.close()
        await asyncio.gather(*kubelet.watches, return_exceptions=True)


async def reaches(kubelet, advertiser, cards, count):
    async with asyncio.timeout(60):
        while True:
            await advertiser.follow(cards)
            if len(kubelet.healthy.get(NVIDIA, ())) == sum(one.usable for one in advertiser.slots) == count:
                return
            await asyncio.sleep(0.01)


def test_the_kubelet_has_the_cards_that_are_in_order_times_the_nodes_multiplier():
    async def test():
        async with kubelet_and_advertiser(1) as (kubelet, view, advertiser):
            await reaches(kubelet, advertiser, CARDS, 2)
            await reaches(kubelet, advertiser, [CARDS[0], CARDS[1].model_copy(update={"problem": "ill"})], 1)
            view.labels[PER_CARD] = "10"
            await reaches(kubelet, advertiser, CARDS, 20)

            view.labels[PER_CARD], view.report = "ten", SimpleNamespace(slots=advertiser.slots)
            await reaches(kubelet, advertiser, CARDS, 20)
            assert advertiser.problems == [f"label {PER_CARD}: 'ten' must be a whole number up to 100"]

            kubelet.watches[0].cancel()
            await asyncio.wait(kubelet.watches)
            await reaches(kubelet, advertiser, CARDS, 20)
            view.managed = False
            await reaches(kubelet, advertiser, CARDS, 0)

    asyncio.run(test())


def test_nothing_is_advertised_unasked_or_beside_a_plugin_or_to_fewer_pods_than_run():
    async def test():
        async with kubelet_and_advertiser(0) as (kubelet, view, advertiser):
            await advertiser.follow(CARDS)
            assert advertiser.slots == advertiser.problems == []

            view.labels[PER_CARD], kubelet.healthy[NVIDIA] = "1", ["GPU-0"]
            await advertiser.follow(CARDS)
            assert (advertiser.rival, advertiser.slots) == (NVIDIA, [])

            kubelet.healthy.clear()
            view.pods = dict.fromkeys("abc", SimpleNamespace(needs=SimpleNamespace(slots=((NVIDIA, 1),))))
            await advertiser.follow(CARDS)
            assert advertiser.slots == []
            assert "the node's pods name 3, and it would have 2" in advertiser.problems[0]
            assert kubelet.listings == 0

    asyncio.run(test())


def test_a_mig_instance_is_advertised_under_one_name():
    slices = [Slice(index=index, profile="1g.5gb") for index in range(7)]
    card = Card(kind="GPU", vendor="nvidia", index=0, partitioned=True, slices=slices)

    async def advertised(strategy):
        async with kubelet_and_advertiser(1) as (_, view, advertiser):
            view.labels["nvidia.com/mig.strategy"] = strategy
            await advertiser.follow([card])
            return [one.resource for one in advertiser.slots]

    assert [asyncio.run(advertised(one)) for one in ("single", "mixed")] == [
        [NVIDIA],
        ["nvidia.com/mig-1g.5gb"],
    ]


def test_a_slot_in_use_is_never_unhealthy_or_dropped():
    slots = slots_to_list(4, 2, {"kubeplace-slot-3", "GPU-0"})
    assert {slot[-1]: healthy for slot, healthy in slots.items()} == {
        "3": True,
        "0": True,
        "1": False,
        "2": False,
    }
    assert list(slots_to_list(1, 0, {"kubeplace-slot-5", "kubeplace-slot-9"}).values()) == [True, True]


def test_amds_plugin_names_partitions_by_their_platform_devices(tmp_path):
    for number in range(3):
        Host(tmp_path).write(f"devices/platform/amdgpu_xcp_{number}/drm/renderD{129 + number}/dev", "")
    address = "0000:19:00.0"
    paths = [["/dev/kfd", f"/dev/dri/renderD{128 + number}"] for number in range(3)]
    parts = [Slice(index=i, id=f"{address}/{i}", paths=own) for i, own in enumerate(paths)]
    card = Card(
        kind="GPU", vendor="amd", index=0, id=address, pci_address=address, paths=paths[0], slices=parts
    )

    async def holders():
        async with kubelet_and_advertiser(0) as (kubelet, _, _):
            devices = [listing._Devices("amd.com/cpx_nps4", [address, "amdgpu_xcp_1"])]
            kubelet.pods = [listing._Pod("p", "a", [listing._Container("main", devices)])]
            pods = [SimpleNamespace(namespace="a", name="p", uid="u")]
            return await listing.holders(kubelet.folder / "kubelet.sock", pods, [card], tmp_path)

    assert [holder.devices for holder in asyncio.run(holders())] == [[f"{address}/0", f"{address}/2"]]
