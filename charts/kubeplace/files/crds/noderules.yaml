# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderules.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: NodeRule
    plural: noderules
    singular: noderule
    shortNames:
    - nr
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Aggregates
      type: string
      jsonPath: .spec.aggregates
    - name: Traits
      type: string
      jsonPath: .spec.traits
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Gives nodes' providers aggregates, traits and inventories by their labels.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: In each text, {KEY} stands for the node's label of that key. A node without it skips that
              entry.
            properties:
              nodeSelector:
                additionalProperties:
                  maxLength: 1024
                  type: string
                description: 'The labels that a node must have. Default: every node.'
                maxProperties: 64
                type: object
              aggregates:
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
              traits:
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
              inventories:
                items:
                  properties:
                    resourceClass:
                      maxLength: 255
                      pattern: ^(CUSTOM_[A-Z0-9_]+|VCPU|MEMORY_MB|DISK_GB|PCI_DEVICE|SRIOV_NET_VF|NUMA_SOCKET|NUMA_CORE|NUMA_THREAD|NUMA_MEMORY_MB|IPV4_ADDRESS|VGPU|VGPU_DISPLAY_HEAD|NET_BW_EGR_KILOBIT_PER_SEC|NET_BW_IGR_KILOBIT_PER_SEC|PCPU|MEM_ENCRYPTION_CONTEXT|FPGA|PGPU|NET_PACKET_RATE_KILOPACKET_PER_SEC|NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC|NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC)$
                      type: string
                    total:
                      description: A quantity, in quotes.
                      maxLength: 1024
                      type: string
                  required:
                  - resourceClass
                  - total
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - resourceClass
                x-kubernetes-list-type: map
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    type:
                      type: string
                    status:
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    lastTransitionTime:
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              lastGood:
                description: What is in force while the spec is invalid.
                properties:
                  nodeSelector:
                    additionalProperties:
                      maxLength: 1024
                      type: string
                    description: 'The labels that a node must have. Default: every node.'
                    maxProperties: 64
                    type: object
                  aggregates:
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  traits:
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  inventories:
                    items:
                      properties:
                        resourceClass:
                          maxLength: 255
                          pattern: ^(CUSTOM_[A-Z0-9_]+|VCPU|MEMORY_MB|DISK_GB|PCI_DEVICE|SRIOV_NET_VF|NUMA_SOCKET|NUMA_CORE|NUMA_THREAD|NUMA_MEMORY_MB|IPV4_ADDRESS|VGPU|VGPU_DISPLAY_HEAD|NET_BW_EGR_KILOBIT_PER_SEC|NET_BW_IGR_KILOBIT_PER_SEC|PCPU|MEM_ENCRYPTION_CONTEXT|FPGA|PGPU|NET_PACKET_RATE_KILOPACKET_PER_SEC|NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC|NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC)$
                          type: string
                        total:
                          description: A quantity, in quotes.
                          maxLength: 1024
                          type: string
                      required:
                      - resourceClass
                      - total
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - resourceClass
                    x-kubernetes-list-type: map
                type: object
            type: object
        required:
        - spec
        type: object
