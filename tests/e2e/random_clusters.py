"""Seeded random nodes, storage and pods, drawn from so few values that they often collide."""

import random

from tests.manifests import container, pod

ZONE, HOST, RACK = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "rack"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SCHEDULER, CELL = "probe", "east"
# It keeps a deleted object in place.
FINALIZER = "example.com/kept"
NIC, PAGES = "example.com/nic", "hugepages-2Mi"
ZONES, APPS = ("a", "b", "c"), ("web", "db", "cache", "batch")
DRIVERS = "disk.example.com", "pool.example.com"
TAINTS = [
    {"key": "team", "value": "x", "effect": "NoSchedule"},
    {"key": "team", "value": "y", "effect": "NoSchedule"},
    {"key": "team", "value": "x", "effect": "NoExecute"},
    {"key": "spot", "effect": "NoSchedule"},
    {"key": "slow", "effect": "PreferNoSchedule"},
]
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def manifest(kind, name, namespace=None, /, metadata=None, **fields):
    version = "storage.k8s.io/v1" if kind.startswith(("CSI", "Storage")) else "v1"
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {}) | (metadata or {})
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def one_of(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


class RandomCluster:
    """Create `objects` in order, then the pods, and then delete those with the finalizer."""

    def __init__(self, seed, namespaces, probes):
        self._random, self._namespaces = random.Random(seed), namespaces
        self._nodes = [f"n{number}" for number in range(18)]
        self._claims = {namespace: [] for namespace in namespaces}
        # No two volumes are of one size, since kube-scheduler would choose between those by chance.
        self._sizes = self._random.sample(range(1024, 4096), 200)
        self.objects = [*map(self._node, self._nodes), *self._drivers(), *self._classes()]
        self.objects += [self._free_volume(number) for number in range(14)]
        for namespace in namespaces:
            for number in range(16):
                self.objects += self._claim(namespace, number)
        self.pods = [self._bound_pod(number) for number in range(54)]
        self.pods += [self._probe(number) for number in range(probes)]

    def _chance(self, probability):
        return self._random.random() < probability

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _some(self, choices, least, most):
        return self._random.sample(list(choices), self._random.randint(least, most))

    def _maybe(self, probability, **fields):
        """Each field with this probability."""
        return {name: value for name, value in fields.items() if self._chance(probability)}

    def _node(self, name):
        labels = {HOST: name, "kubeplace.io/cell": self._pick(CELL, "west")}
        labels |= {ZONE: self._pick(*ZONES)} if self._chance(0.85) else {}
        labels |= {BETA_ZONE: self._pick(*ZONES)} if self._chance(0.15) else {}
        labels |= self._maybe(0.8, rack=self._pick(*"12345"), age=self._pick("1", "2", "3", "2.5", "old"))
        taints = self._some(TAINTS[self._pick(0, 1, 2) :: 2], 1, 2) if self._chance(0.25) else []
        spec = {"taints": taints}
        if name == "n0" or self._chance(0.05):
            spec = {"unschedulable": True, "taints": self._pick([], [CORDON])}
        amounts = {"cpu": "64", "memory": "256Gi", "pods": self._pick("3", "5", "110", "110", "110")}
        amounts |= {NIC: self._pick("0", "2", "4", "6"), PAGES: self._pick("0", "8Mi", "16Mi")}
        status = {"capacity": amounts, "allocatable": amounts}
        return manifest("Node", name, metadata={"labels": labels}, spec=spec, status=status)

    def _drivers(self):
        for name in self._some(self._nodes, 14, 16):
            drivers = [
                {"name": driver, "nodeID": name}
                | self._maybe(0.8, allocatable={"count": self._pick(1, 1, 2, 3)})
                for driver in DRIVERS
            ]
            yield manifest("CSINode", name, spec={"drivers": drivers})
        yield manifest("CSIDriver", DRIVERS[1], spec={"storageCapacity": True})
        for number, zone in enumerate(ZONES):
            fields = {"storageClassName": "pool", "capacity": f"{number + 1}Gi"}
            fields |= self._maybe(0.3, maximumVolumeSize="1Gi")
            fields |= self._maybe(0.9, nodeTopology={"matchLabels": {ZONE: zone}})
            yield manifest("CSIStorageCapacity", zone, self._namespaces[0], **fields)

    def _classes(self):
        late = {"volumeBindingMode": "WaitForFirstConsumer"}
        topologies = [
            {"matchLabelExpressions": [{"key": ZONE, "values": self._some(ZONES, 1, 2)}]},
            {"matchLabelExpressions": [{"key": RACK, "values": ["1", "2"]}, {"key": "age", "values": ["1"]}]},
        ]
        yield manifest("StorageClass", "local", provisioner="kubernetes.io/no-provisioner", **late)
        yield manifest("StorageClass", "zonal", provisioner=DRIVERS[0], allowedTopologies=topologies, **late)
        yield manifest("StorageClass", "pool", provisioner=DRIVERS[1], **late)
        yield manifest("StorageClass", "early", provisioner=DRIVERS[0])

    def _volume(self, name, storage_class, modes, **spec):
        spec |= {"storageClassName": storage_class, "accessModes": modes}
        spec |= {"capacity": {"storage": f"{self._sizes.pop()}Mi"}}
        spec |= {"csi": {"driver": self._pick(*DRIVERS), "volumeHandle": name}}
        term = self._pick(
            {"matchExpressions": [one_of(ZONE, *self._some(ZONES, 1, 2))]},
            {"matchExpressions": [one_of(HOST, *self._some(self._nodes, 1, 9))]},
            {"matchFields": [one_of("metadata.name", self._pick(*self._nodes))]},
        )
        spec |= self._maybe(0.6, nodeAffinity={"required": {"nodeSelectorTerms": [term]}})
        labels = {"tier": self._pick("fast", "slow")}
        if self._chance(0.35):
            labels[self._pick(ZONE, BETA_ZONE)] = "__".join(self._some(ZONES, 1, 2))
        return manifest("PersistentVolume", name, metadata={"labels": labels}, spec=spec)

    def _free_volume(self, number):
        modes = self._some(["ReadWriteOnce", "ReadWriteMany"], 1, 2)
        storage_class = self._pick("local", "local", "zonal")
        return self._volume(f"free-{number}", storage_class, modes, **self._maybe(0.15, volumeMode="Block"))

    def _claim_spec(self, *classes):
        spec = {"storageClassName": self._pick(*classes)}
        spec["accessModes"] = [self._pick("ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany")]
        spec["resources"] = {"requests": {"storage": f"{self._random.randrange(512, 3300)}Mi"}}
        return spec | self._maybe(0.12, volumeMode="Block", selector={"matchLabels": {"tier": "fast"}})

    def _claim(self, namespace, number):
        """A claim, after its volume if it has one."""
        name, metadata, volumes = f"c{number}", {}, []
        self._claims[namespace].append(name)
        if number < 8:
            modes = ["ReadWriteOncePod" if number < 2 else "ReadWriteOnce"]
            volume = f"{name}-{self._namespaces.index(namespace)}"
            volumes = [self._volume(volume, "", modes, claimRef={"namespace": namespace, "name": name})]
            spec = {"accessModes": modes, "resources": {"requests": {"storage": "1Gi"}}}
            spec |= {"storageClassName": "", "volumeName": volume}
        elif number < 15:
            spec = self._claim_spec("local", "zonal", "pool")
            selected = {"volume.kubernetes.io/selected-node": self._pick(*self._nodes)}
            metadata = self._maybe(0.15, annotations=selected)
        else:
            spec = self._claim_spec("early", "unknown", "pool")
            metadata = {"finalizers": [FINALIZER]} if spec["storageClassName"] == "pool" else {}
        return [*volumes, manifest("PersistentVolumeClaim", name, namespace, metadata, spec=spec)]

    def _volumes(self, namespace):
        volumes = [
            {"name": name, "persistentVolumeClaim": {"claimName": name}}
            for name in self._some([*self._claims[namespace], "missing"], 1, self._pick(1, 2, 3))
        ]
        if self._chance(0.2):
            template = {"spec": self._claim_spec("local", "zonal", "pool")}
            volumes.append({"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}})
        return volumes

    def _disk(self):
        disk = {"targetPortal": "127.0.0.1", "iqn": "iqn.2001-04.com.example:a", "lun": 0}
        return {"name": "disk", "iscsi": disk | {"readOnly": self._chance(0.5)}}

    def _selector(self):
        expressions = [
            one_of("app", *self._some(APPS, 1, 2)),
            {"key": "app", "operator": "NotIn", "values": self._some(APPS, 2, 3)},
            {"key": "tier", "operator": self._pick("Exists", "DoesNotExist")},
        ]
        return self._pick(
            *[{"matchLabels": {"app": self._pick(*APPS)}}] * 5,
            *[{"matchExpressions": self._some(expressions, 1, 2)}] * 3,
            {"matchLabels": {"tier": self._pick("1", "2")}},
            {},
        )

    def _term(self, *keys):
        term = {"topologyKey": self._pick(*keys)} | self._maybe(0.97, labelSelector=self._selector())
        by_label = self._pick({}, {"matchLabels": {"stage": self._pick("prod", "test")}})
        term |= self._maybe(0.2, namespaces=self._some(self._namespaces, 1, 2), namespaceSelector=by_label)
        if "labelSelector" in term and self._chance(0.15):
            term[self._pick("matchLabelKeys", "mismatchLabelKeys")] = ["version"]
        return term

    def _terms(self, *keys):
        return {REQUIRED: [self._term(*keys) for _ in range(self._pick(1, 1, 2))]}

    def _container(self, name, **fields):
        limits = {NIC: self._pick(0, 1, 1, 2)} if self._chance(0.12) else {}
        if self._chance(0.06):
            limits |= {PAGES: self._pick("2Mi", "6Mi"), "memory": "1Mi"}
        if self._chance(0.13):
            number = self._pick(80, 443)
            port = {"containerPort": number, "hostPort": number, "protocol": self._pick("TCP", "TCP", "UDP")}
            fields["ports"] = [
                port | self._maybe(0.6, hostIP=self._pick("127.0.0.1", "127.0.0.2", "0.0.0.0"))
            ]
        return container(limits, name, **fields)

    def _pod(self, name):
        labels = {"app": self._pick(*APPS)} | self._maybe(
            0.6, tier=self._pick("1", "2"), version=self._pick("1", "2")
        )
        made, namespace = pod(name, labels=labels), self._pick(self._namespaces[0], *self._namespaces)
        made["metadata"]["namespace"] = namespace
        spec = made["spec"]
        spec["containers"] = [self._container("main")]
        spec["initContainers"] = [
            self._container(f"init-{number}", **self._maybe(0.5, restartPolicy="Always"))
            for number in range(self._pick(0, 0, 1, 2))
        ]
        spec["volumes"] = self._volumes(namespace) if self._chance(0.35) else []
        spec["volumes"] += [self._disk()] if self._chance(0.08) else []
        if self._chance(0.05):
            spec["hostNetwork"] = True
            spec["containers"][0]["ports"] = [{"containerPort": self._pick(80, 443)}]
        return made

    def _bound_pod(self, number):
        made = self._pod(f"bound-{number}")
        made["spec"] |= {"nodeName": self._pick(*self._nodes), "tolerations": [{"operator": "Exists"}]}
        made["spec"] |= self._maybe(0.15, affinity={"podAntiAffinity": self._terms(HOST, HOST, HOST, RACK)})
        made["metadata"] |= self._maybe(0.15, finalizers=[FINALIZER])
        return made

    def _node_term(self):
        expressions = [
            one_of(ZONE, *self._some(ZONES, 1, 2)),
            {"key": RACK, "operator": "NotIn", "values": self._some("12345", 1, 2)},
            {"key": RACK, "operator": self._pick("Exists", "DoesNotExist")},
            {"key": "age", "operator": self._pick("Gt", "Lt"), "values": [self._pick("1", "2", "3")]},
        ]
        name = one_of("metadata.name", self._pick(*self._nodes)) | {"operator": self._pick("In", "NotIn")}
        return self._maybe(0.9, matchExpressions=self._some(expressions, 1, 2)) | self._maybe(
            0.2, matchFields=[name]
        )

    def _toleration(self):
        taint = self._pick(*TAINTS, CORDON)
        any_value = {"key": taint["key"], "operator": "Exists"} | self._maybe(0.5, effect=taint["effect"])
        return self._pick(taint, taint, any_value, any_value, {"operator": "Exists"})

    def _spread(self, key):
        constraint = {
            "topologyKey": key,
            "maxSkew": self._pick(1, 1, 2),
            "whenUnsatisfiable": "DoNotSchedule",
        }
        if self._chance(0.1):
            return constraint | {"whenUnsatisfiable": "ScheduleAnyway"}
        constraint |= {"labelSelector": self._selector()} | self._maybe(0.2, matchLabelKeys=["version"])
        policies = {
            name: self._pick("Honor", "Ignore") for name in ("nodeAffinityPolicy", "nodeTaintsPolicy")
        }
        return (
            constraint | self._maybe(0.5, **policies) | self._maybe(0.25, minDomains=self._pick(2, 3, 4, 6))
        )

    def _probe(self, number):
        made = self._pod(f"probe-{number}")
        spec = made["spec"]
        spec["schedulerName"] = f"{SCHEDULER}-{CELL}" if self._chance(0.08) else SCHEDULER
        spec["tolerations"] = [self._toleration() for _ in range(self._pick(0, 1, 2, 3))]
        spec |= self._maybe(0.12, nodeSelector=self._pick({ZONE: self._pick(*ZONES)}, {"age": "1"}))
        spec["affinity"] = self._maybe(
            0.2,
            nodeAffinity={
                REQUIRED: {"nodeSelectorTerms": [self._node_term() for _ in range(self._pick(1, 2))]}
            },
            podAffinity=self._terms(ZONE, RACK, HOST),
            podAntiAffinity=self._terms(ZONE, RACK, HOST, HOST),
        )
        keys = self._some([ZONE, RACK, HOST], 1, 2) if self._chance(0.35) else []
        spec["topologySpreadConstraints"] = list(map(self._spread, keys))
        return made
