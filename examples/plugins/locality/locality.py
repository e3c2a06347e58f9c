"""Prefers the nodes that already hold a pod's data.

A pod names its data sets in the annotation `example.com/datasets`. A node says how many GiB of one it has
cached in the label `cache.example.com/NAME`.
"""


def weigh(pod, nodes, args):
    annotations = pod["metadata"].get("annotations", {})
    names = [name.strip() for name in annotations.get("example.com/datasets", "").split(",")]
    prefix = args.get("labelPrefix", "cache.example.com/")
    return {
        "values": {n["name"]: sum(float(n["labels"].get(prefix + name, 0)) for name in names) for n in nodes}
    }
