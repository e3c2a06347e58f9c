"""The configuration of our own kube-scheduler. docs/architecture.md gives each setting's reason."""

from kubeplace.api import names
from kubeplace.api.names import Json


def scheduler_config(extender_url: str, kubeconfig: str) -> Json:
    fit = {"ignoredResourceGroups": list(names.OUR_GROUPS), "ignoredResources": [names.NVIDIA_GPU]}
    spreading = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")
    profile = {
        "schedulerName": names.SCHEDULER_NAME,
        "plugins": {
            "postFilter": {"disabled": [{"name": "*"}]},
            "preScore": {"disabled": [{"name": name} for name in spreading[:2]]},
            "score": {"disabled": [{"name": name} for name in spreading]},
        },
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": fit},
            {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},
        ],
    }
    extender = {
        "urlPrefix": extender_url,
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "bindVerb": "bind",
        "weight": 1,
        "nodeCacheCapable": True,
        "ignorable": False,
        "httpTimeout": "30s",
    }
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": kubeconfig, "qps": 500, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "podMaxBackoffSeconds": 3,
        "profiles": [profile],
        "extenders": [extender],
    }
