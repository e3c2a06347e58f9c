"""Real Deployments on chosen nodes, and an Audit from its creation to its plan's end."""

from tests.e2e.cluster import condition, until
from tests.manifests import pod, resource

OVER = "Succeeded", "Stale", "Failed", "Cancelled"


def workload(name, limits, *, kind="Deployment", replicas=1, labels=None, **fields):
    template = pod(name, limits, labels={"app": name} | (labels or {}), **fields)
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
    spec["template"] = {"metadata": template["metadata"], "spec": template["spec"]}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def pods_of(cluster, app):
    pods = (one for one in cluster.list("pods") if one["metadata"].get("labels", {}).get("app") == app)
    return [one for one in pods if "deletionTimestamp" not in one["metadata"]]


def hosts_of(cluster, app):
    return sorted(one["spec"].get("nodeName", "") for one in pods_of(cluster, app))


def run_on(cluster, host, *workloads):
    """The other nodes are cordoned meanwhile, so nothing in the pods ties them to this one."""
    others = [name for one in cluster.list("nodes") if (name := one["metadata"]["name"]) != host]
    for other in others:
        cluster.patch("nodes", other, {"spec": {"unschedulable": True}})
    for one in workloads:
        cluster.create(one)
        name, count = one["metadata"]["name"], one["spec"]["replicas"]
        until(
            lambda name=name, count=count: (
                sum(bool(condition(p, "Ready")) for p in pods_of(cluster, name)) == count
            )
        )
        assert hosts_of(cluster, name) == [host] * count
    for other in others:
        cluster.patch("nodes", other, {"spec": {"unschedulable": None}})


def audit(cluster, name, goal, **spec):
    """Its status after its first run."""
    cluster.create(resource("Audit", name, goal=goal, **spec))
    return until(lambda: cluster.get("audits", name).get("status"))


def outcome(cluster, plan):
    def over():
        status = cluster.get("actionplans", plan).get("status", {})
        return status.get("phase") in OVER and status

    status = until(over)
    until(lambda: not cluster.list("reservations"))
    return status


def applied(cluster, goal, **spec):
    """Runs an automatic audit to its end, and returns its status. A second run must find nothing."""
    found = audit(cluster, "first", goal, automatic=True, **spec)
    assert found.get("plan"), found
    status = outcome(cluster, found["plan"])
    assert status["phase"] == "Succeeded", status
    cluster.patch("audits", "first", {"spec": {"maxMoves": 11}})
    again = until(lambda: (latest := cluster.get("audits", "first")["status"])["runs"] == 2 and latest)
    assert again["conditions"][0]["reason"] == "NothingToDo", again
    for move, state in zip(
        cluster.get("actionplans", found["plan"])["spec"]["moves"], status["moves"], strict=True
    ):
        claim = cluster.allocation(state["replacement"])
        landed = claim["spec"]["nodeName"], claim["metadata"]["annotations"].get("kubeplace.io/cards", "")
        assert landed == (move["to"]["nodeName"], move["to"]["cards"])
    return found


def decide(cluster, decision, plan):
    cluster.patch("actionplans", plan, {"spec": {"decision": decision}})
