"""`explain` and `fit` see the room that is held for a pod, as the extender does."""

from kubeplace.advisor.explain import pending
from kubeplace.advisor.fit import what_if
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import GPU, node, pod, room
from tests.planning.clusters import waiting

WEB = {"matchLabels": {"app": "web"}}


def explained(labels, **terms):
    waiter = waiting("p", {GPU: 1}, labels=labels)
    return pending(Snapshot([node("a", 1), room("r", "a", 0, selector=WEB, **terms), waiter]), waiter)


def test_a_pod_fits_its_own_reservation_and_is_not_told_to_wait_for_it():
    own, other = explained({"app": "web"}), explained({})
    assert (own["fitsOn"], own["advice"]) == (1, [])
    assert (other["fitsOn"], other["advice"][0]["waitFor"]) == (0, ["allocation/default/r"])


def test_a_paused_reservation_is_the_reason():
    found = explained({"app": "web"}, paused=True)
    assert [step["rule"] for step in found["funnel"]] == ["Paused"]
    assert not any("waitFor" in advice for advice in found["advice"])


def test_each_room_serves_one_replica():
    template = pod(limits={GPU: 1}, labels={"app": "web"})
    deployment = {
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"replicas": 4, "template": template},
    }
    rooms = [room(f"r{card}", "a", card, selector=WEB) for card in (0, 1)]
    (result,) = what_if([node("a", 3), *rooms], [deployment], "default", [], [], "")["workloads"]
    assert [place["cards"] for place in result["placements"]] == ["gpu-0=1", "gpu-1=1", "gpu-2=1"]
