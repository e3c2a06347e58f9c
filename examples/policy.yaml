# Spread over zones, pack inside a rack, and prefer what is cheap.
apiVersion: kubeplace.io/v1alpha1
kind: PlacementPolicy
metadata: {name: zonal}
spec:
  topology:
  - {level: topology.kubernetes.io/zone, strategy: spread}
  - {level: example.com/rack, strategy: pack}
  filters:
  - {name: NumInstances, max: 100}
  weighers:
  - {name: Cost, multiplier: -2}
---
apiVersion: kubeplace.io/v1alpha1
kind: NodeRule
metadata: {name: racks}
spec:
  aggregates: ["rack-{example.com/rack}"]
  traits: ["CUSTOM_TIER_{example.com/tier}"]
  inventories:
  - {resourceClass: CUSTOM_GBPS, total: "{example.com/gbps}"}
---
apiVersion: kubeplace.io/v1alpha1
kind: Aggregate
metadata: {name: rack-7}
spec:
  tenants: [research]
  cardPrice: {onDemand: 3.2, reserved: 2.1, spot: 1.05}
---
apiVersion: kubeplace.io/v1alpha1
kind: Flavor
metadata: {name: half-card}
spec:
  extraSpecs: {"resources:PGPU": 500m, "trait:CUSTOM_TIER_GOLD": preferred}
---
apiVersion: kubeplace.io/v1alpha1
kind: ServerGroup
metadata: {name: replicas}
spec: {policy: anti-affinity, domain: card}
