"""Clusters in which the pod `ml/p` waits because of another tenant, all of whose names have the `MARKER`.

Each of the `SCENARIOS` returns a new list of manifests. What `explain` tells an administrator about that pod
has the marker, and nothing that is shown to a viewer of `ml` may have it.
"""

from kubeplace.api.names import ANOTHER_TENANT
from kubeplace.policy.interfaces import Precedence
from kubeplace.policy.terms import OutOfTurn
from tests import dra
from tests.advisor.holds import asking, busy, hold
from tests.manifests import GPU, node, resource, room
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import SPOT, gang, of

MARKER, VIEWER, POD = "secret", "ml", "p"
OTHER = f"{MARKER}-lab"


def own(*manifests):
    return of(VIEWER, list(manifests))


def theirs(*manifests):
    return of(OTHER, list(manifests))


def quotas(**amounts):
    resources = [{"resourceClass": "PGPU", **amounts}] if amounts else []
    return [
        resource("PlacementQuota", "ml-team", namespaces=[VIEWER], resources=resources),
        resource("PlacementQuota", "secret-team", namespaces=[OTHER]),
    ]


def held(name, host, *after, **terms):
    """A room of `ml` that follows the pods with these keys."""
    manifest = of(VIEWER, hold(name, host, **terms))
    manifest["spec"]["heldFor"]["after"] = list(after)
    return manifest


def full_node():
    """One pod of its own and two of the other tenant's are in its way."""
    others = [*busy("secret-a", "n", 0, time="1h"), *busy("secret-b", "n", 1, time="2h")]
    return [node("n", 4), *theirs(*others), *own(*busy("a", "n", 2, 3, time="1h"), asking(POD, 4))]


def held_room():
    return [*full_node(), held(POD, "n", f"{OTHER}/secret-a", f"{OTHER}/secret-b", "ml/a")]


def nomination():
    victim = theirs(*running("secret-a", "n", 0))
    place = held(POD, "n", f"{OTHER}/secret-a", cards=1)
    place["spec"]["heldFor"]["patient"] = False
    return [node("n", 1), *victim, *own(waiting(POD, {GPU: 1}, priority=9)), place]


def held_gang():
    members = own(*(waiting(name, {GPU: 4}, **gang("train", 2)) for name in (POD, "q")))
    objects = [node("m", 4), node("n", 4), *members]
    for host, member in (("m", POD), ("n", "q")):
        objects += theirs(*busy(f"secret-{host}", host, 0, time="1h", atBind={"gang": "secret-gang"}))
        objects.append(held("train", host, f"{OTHER}/secret-{host}", nominee=member, among=2, closed=True))
    return objects


def room_held_for_the_other():
    """It is kept out of the room on `m`, and may wait for the pod on `n`."""
    place = hold("secret-large", "m")
    place["spec"]["heldFor"]["after"] = [f"{OTHER}/secret-a"]
    others = *busy("secret-a", "m", 0, time="2h"), *busy("secret-b", "n", 0), asking("secret-large", 4, "1h")
    return [node("m", 4), node("n", 1), *quotas(), *theirs(*others, place), *own(asking(POD, 1, "5h"))]


def disruption_budget():
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "secret-budget"},
        "spec": {"selector": {}},
        "status": {"disruptionsAllowed": 0},
    }
    borrowers = *running("secret-a", "n", 0), *running("secret-b", "n", 1)
    return [node("n", 2), *quotas(guarantee=2), *theirs(*borrowers, budget), *own(waiting(POD, {GPU: 2}))]


def displacer():
    taker = busy("secret-a", "n", 0, displaced=[f"{VIEWER}/{POD}-owner"])
    return [node("n", 1), *theirs(*taker), *own(waiting(POD, {GPU: 1}, priority=9))]


def out_of_turn(named=ANOTHER_TENANT):
    message = f"0/1 nodes are available: 1 {OutOfTurn(named, Precedence.PRIORITY)}."
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    refused = waiting(POD, {GPU: 1}) | {"status": {"conditions": [refusal]}}
    return [node("n", 1), *quotas(), *theirs(waiting("secret-a", {GPU: 1}, priority=9)), *own(refused)]


def resource_claims():
    """One of the other tenant's claims has a pod, and one has none."""
    user = dra.using("secret-a", "secret-claim", nodeName="n", schedulerName="default-scheduler")
    user["metadata"]["uid"] = "secret-uid"
    used = dra.allocated(dra.claim("secret-claim", dra.ask()), "n", "gpu-0", users=["secret-uid"])
    unused = dra.allocated(dra.claim("secret-spare", dra.ask()), "n", "gpu-1")
    asker = own(*dra.claiming(POD, dra.ask(count=2)))
    return [*dra.classes(), *dra.dra_node("n", 2), *theirs(user, used, unused), *asker]


def their_reservation():
    place = room("secret-room", "n", 0, selector={"matchLabels": {"app": MARKER}})
    return [node("n", 1), *theirs(place), *own(waiting(POD, {GPU: 1}))]


def lodger_in_its_reservation():
    lodger, claim = running("secret-a", "n", 0, annotations=SPOT)
    claim["spec"] |= {"takesOver": "room", "lodges": True, "supply": "spot"}
    place = room("room", "n", 0, selector={"matchLabels": {"app": "web"}})
    return [node("n", 1), *theirs(lodger, claim), *own(place, waiting(POD, {GPU: 1}, labels={"app": "web"}))]


def aggregate():
    kept = resource("Aggregate", "secret-nodes", tenants=[OTHER])
    return [
        resource("NodeRule", "all", aggregates=["secret-nodes"]),
        node("n", 1),
        kept,
        *own(waiting(POD, {GPU: 1})),
    ]


def scheduler_name():
    """It has forgotten `schedulerName`, and only the other tenant's pods show what to write."""
    placed = running("secret-a", "n", 0, schedulerName="secret-scheduler")
    return [node("n", 2), *theirs(*placed), *own(waiting(POD, {GPU: 1}, schedulerName="default-scheduler"))]


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        full_node,
        held_room,
        nomination,
        held_gang,
        room_held_for_the_other,
        disruption_budget,
        displacer,
        out_of_turn,
        resource_claims,
        their_reservation,
        lodger_in_its_reservation,
        aggregate,
        scheduler_name,
    )
}
