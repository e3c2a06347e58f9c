"""Another project's kind, which takes any content."""

from contextlib import contextmanager


@contextmanager
def foreign_kind(cluster, group, version, kind):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    name = f"{kind.lower()}s.{group}"
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": anything}]
    definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.kubectl("create", "-f", "-", stdin=definition | {"metadata": {"name": name}, "spec": spec})
    cluster.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    try:
        yield
    finally:
        cluster.kubectl("delete", f"crd/{name}")
