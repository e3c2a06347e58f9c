"""Follows every write to pods and ResourceClaims, in etcd's own order. It imports nothing from kubeplace."""

from collections import Counter

from benchmarks.check_claims import device_key, overdrawn, reserved_pods, results_of, usage
from tests.chaos.history import ALLOCATIONS, PODS, History, fields, read_pod

CLAIMS = b"/registry/resourceclaims/"
STOCK = "default-scheduler"


def read_claim(stored):
    """Return the parts of a claim that say who has what, by the field numbers of k8s.io/api/resource."""

    def inner(message, *numbers):
        for number in numbers:
            message = fields(message.get(number, [b""])[0])
        return message

    def text(message, number):
        return message.get(number, [b""])[0].decode()

    claim = inner(fields(stored.removeprefix(b"k8s\0")), 2)
    results = [
        {
            **{name: text(one, number) for number, name in enumerate(("driver", "pool", "device"), 2)},
            "consumedCapacity": {text(it, 1): text(inner(it, 2), 1) for it in map(fields, one.get(10, ()))},
        }
        for one in map(fields, inner(claim, 3, 1, 1).get(1, ()))
    ]
    consumers = [
        {name: text(one, number) for number, name in enumerate(("resource", "name", "uid"), 3)}
        for one in map(fields, inner(claim, 3).get(2, ()))
    ]
    return {
        "metadata": {"name": text(inner(claim, 1), 1), "uid": text(inner(claim, 1), 5)},
        "status": {"allocation": {"devices": {"results": results}}, "reservedFor": consumers},
    }


class ClaimHistory(History):
    """`wants` gives each pod's (kind, scheduler, number of devices) by name.

    No instant may overdraw anything among kubeplace's own claims. An overdraft among the claims of bound pods
    that has one of the default scheduler's in it is a collision, which is to be reported.
    """

    def __init__(self, wants, fleet, nodes):
        super().__init__(wants, 0)
        self._fleet, self._nodes = fleet, {node["metadata"]["name"]: node for node in nodes}
        self.allocated = {}  # by key in etcd
        self._of_stock = set()  # the UIDs of the claims that the default scheduler allocated
        self._overdrawn = set()
        self.colliding = {}  # by a claim's UID: the names of its bound pods
        self.ever_colliding = {}  # by a claim's UID: its name
        self.ever_overdrawing = set()  # the UIDs of claims, whether or not their pods were bound
        self.bound_by_kind = Counter()

    def _write(self, key, stored, revision):
        if key.startswith(ALLOCATIONS):
            self._allocation(key.rpartition(b"/")[2].decode(), stored, revision)
        elif key.startswith((PODS, CLAIMS)):
            (self._pod if key.startswith(PODS) else self._claim)(key, stored, revision)
            self._find_collisions()

    def _allocation(self, uid, stored, revision):
        if stored is None:
            del self.claims[uid]
        else:
            self.ever_claimed += uid not in self.claims
            self.claims[uid] = revision

    def _results_for(self, name, uid):
        own = [claim for claim in self.allocated.values() if (name, uid) in reserved_pods(claim)]
        return [result for claim in own for result in results_of(claim)]

    def _pod(self, key, stored, revision):
        former = self.bound.pop(key, None)
        name, uid, node, phase, _ = read_pod(stored) if stored else [""] * 5
        if not node or phase in ("Succeeded", "Failed"):
            return
        results = self._results_for(name, uid)
        self.bound[key] = former or (name, uid, results)
        if former:
            return
        kind, scheduler, count = self._wants[name]
        self.ever_bound += 1
        self.bound_by_kind[STOCK if scheduler == STOCK else kind] += 1
        devices = [self._fleet.devices[device_key(result)] for result in results]
        if len(devices) != count or not all(device.reaches(self._nodes[node]) for device in devices):
            self._fault(revision, f"{name} on {node} wants {count} devices and has {list(map(str, devices))}")
        if scheduler != STOCK and uid not in self.claims:
            self._fault(revision, f"{name} is bound without its Allocation")

    def _claim(self, key, stored, revision):
        claim = read_claim(stored) if stored else {}
        if results_of(claim):
            self.allocated[key] = claim
            if any(self._wants[name][1] == STOCK for name, _ in reserved_pods(claim)):
                self._of_stock.add(claim["metadata"]["uid"])
        else:
            self.allocated.pop(key, None)
        ours = [one for one in self.allocated.values() if one["metadata"]["uid"] not in self._of_stock]
        over = overdrawn(self._fleet, ours)
        for cell in over.keys() - self._overdrawn:
            self._fault(revision, f"over capacity: {over[cell]} of {cell} in {self._names(ours, cell)}")
        self._overdrawn = set(over)
        overdrawing = self._overdrawing(list(self.allocated.values()))
        self.ever_overdrawing |= {one["metadata"]["uid"] for one in overdrawing}
        for pod_key, (name, uid, results) in self.bound.items():
            now = self._results_for(name, uid)
            if sorted(map(str, now)) != sorted(map(str, results)):
                self.bound[pod_key] = name, uid, now
                if self._wants[name][1] != STOCK:
                    self._fault(revision, f"the devices of the bound pod {name} went from {results} to {now}")

    def _names(self, claims, cell):
        return [claim["metadata"]["name"] for claim in claims if usage(self._fleet, [claim])[cell]]

    def _overdrawing(self, claims):
        """Return those of the claims that use something of which they together have too much."""
        cells = overdrawn(self._fleet, claims)
        return [claim for claim in claims if any(usage(self._fleet, [claim])[cell] for cell in cells)]

    def _find_collisions(self):
        running = {(name, uid) for name, uid, _ in self.bound.values()}
        in_use = [claim for claim in self.allocated.values() if reserved_pods(claim) & running]
        self.colliding = {}
        for claim in self._overdrawing(in_use):
            uid = claim["metadata"]["uid"]
            self.colliding[uid] = {name for name, _ in reserved_pods(claim) & running}
            self.ever_colliding[uid] = claim["metadata"]["name"]

    def _fault(self, revision, text):
        self.violations.append(f"revision {revision}: {text}")
