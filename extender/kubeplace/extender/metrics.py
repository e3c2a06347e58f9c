"""The extender's metrics. Label values come from fixed sets, never from a pod or a node."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, label: str, *values: str) -> Counter:
            metric = Counter(f"kubeplace_{name}", text, [label], registry=registry)
            for value in values:
                metric.labels(value)
            return metric

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"kubeplace_{name}", text, registry=registry)

        verbs = "filter", "prioritize", "bind"
        seconds = Histogram(
            "kubeplace_verb_seconds", "Time to answer.", ["verb"], registry=registry, buckets=_BUCKETS
        )
        self.seconds = {f"/{verb}": seconds.labels(verb) for verb in verbs}
        self.errors = counter(
            "verb_errors", "Calls that got no 200; kube-scheduler hides prioritize's.", "verb", *verbs
        )
        self.binds = counter(
            "binds", "Bind calls; gone means that the pod was.", "result", "bound", "failed", "gone"
        )
        self.claims = counter("claims", "Claims stored, by their verdict.", "result", "granted", "conflict")
        self.rejections = counter("rejections", "Reasons given to pods that no node fits.", "reason")
        self.plugin_failures = counter(
            "plugin_failures", "Questions without a usable answer.", "role", "filter", "weigher"
        )
        self.reading_failures = Counter(
            "kubeplace_reading_failures", "Failed polls of a policy's metrics.", registry=registry
        )
        self.waiting = gauge("waiting_pods", "Pods that the ledger has refused.")
        self.fitting_wait = gauge("fitting_pod_wait_seconds", "The longest that an unbound pod has had room.")
