"""Manifests in, and where a pod goes out."""

from kubeplace.state.manifests import load
from kubeplace.workload.needs import needs_of
from kubeplace.workload.pods import read_pod
from tests.manifests import pod


def running(host, count=1, limits=None, *, phase="Running", labels=None):
    made = [pod(f"{host}-{phase}-{i}".lower(), limits, labels=labels, nodeName=host) for i in range(count)]
    return [manifest | {"status": {"phase": phase}} for manifest in made]


class Fleet:
    def __init__(self, *manifests):
        self.mirror, problems = load(manifests)
        assert not problems
        self.nodes = sorted(self.mirror.ledger.index.nodes())

    def decide(self, manifest, namespace="default"):
        self.case = self.mirror.catalogue.case(
            namespace, manifest["metadata"]["name"], needs_of(read_pod(manifest))
        )
        self.mirror.catalogue.observe(self.case.shape)
        return self.case.placer.decide(
            self.case.shape, self.mirror.ledger.index.rows(self.nodes), self.case.pod
        )

    def passed(self, manifest, namespace="default"):
        return "".join(self.nodes[position] for position in self.decide(manifest, namespace).passed)

    def reasons(self, manifest):
        return [str(rejection) for rejection, _ in self.decide(manifest).rejections()]

    def host(self, manifest):
        best = self.decide(manifest).best
        return None if best is None else self.nodes[best]

    def uses(self, manifest):
        host = self.host(manifest)
        return host and self.case.placer.choose(self.case.shape, host, self.case.pod).uses

    def cards(self, manifest):
        return sorted({provider for provider, name in self.uses(manifest) or () if name == "PGPU"})
