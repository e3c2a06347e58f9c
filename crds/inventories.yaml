# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inventories.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: Inventory
    plural: inventories
    singular: inventory
    shortNames:
    - inv
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Provider
      type: string
      jsonPath: .spec.provider
    - name: Class
      type: string
      jsonPath: .spec.resourceClass
    - name: Capacity
      type: string
      jsonPath: .status.capacity
    - name: Used
      type: string
      jsonPath: .status.used
    - name: Free
      type: string
      jsonPath: .status.free
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Over
      type: string
      jsonPath: .status.conditions[?(@.type=="OverCapacity")].status
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: How much of one resource class one provider has.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              provider:
                description: The ResourceProvider that has this inventory.
                maxLength: 253
                minLength: 1
                type: string
              resourceClass:
                description: A standard class such as VCPU or PGPU, or a CUSTOM_ name.
                maxLength: 255
                pattern: ^(CUSTOM_[A-Z0-9_]+|VCPU|MEMORY_MB|DISK_GB|PCI_DEVICE|SRIOV_NET_VF|NUMA_SOCKET|NUMA_CORE|NUMA_THREAD|NUMA_MEMORY_MB|IPV4_ADDRESS|VGPU|VGPU_DISPLAY_HEAD|NET_BW_EGR_KILOBIT_PER_SEC|NET_BW_IGR_KILOBIT_PER_SEC|PCPU|MEM_ENCRYPTION_CONTEXT|FPGA|PGPU|NET_PACKET_RATE_KILOPACKET_PER_SEC|NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC|NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC)$
                type: string
              total:
                description: How much there is.
                maxLength: 24
                maximum: 1000000000000000
                minimum: 0
                pattern: ^([0-9]{1,15}(\.[0-9]{1,3})?|[0-9]{1,18}m|[0-9]{1,5}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi))$
                x-kubernetes-int-or-string: true
              reserved:
                default: 0
                description: How much of the total is never given out.
                maxLength: 24
                maximum: 1000000000000000
                minimum: 0
                pattern: ^([0-9]{1,15}(\.[0-9]{1,3})?|[0-9]{1,18}m|[0-9]{1,5}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi))$
                x-kubernetes-int-or-string: true
              minUnit:
                allOf:
                - pattern: '[1-9]'
                default: 1
                description: The least that one request may take.
                maxLength: 24
                maximum: 1000000000000000
                minimum: 1
                pattern: ^([0-9]{1,15}(\.[0-9]{1,3})?|[0-9]{1,18}m|[0-9]{1,5}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi))$
                x-kubernetes-int-or-string: true
              maxUnit:
                allOf:
                - pattern: '[1-9]'
                description: The most that one consumer may take. No limit if absent.
                maxLength: 24
                maximum: 1000000000000000
                minimum: 1
                pattern: ^([0-9]{1,15}(\.[0-9]{1,3})?|[0-9]{1,18}m|[0-9]{1,5}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi))$
                x-kubernetes-int-or-string: true
              stepSize:
                allOf:
                - pattern: '[1-9]'
                default: 1
                description: Requests are multiples of this.
                maxLength: 24
                maximum: 1000000000000000
                minimum: 1
                pattern: ^([0-9]{1,15}(\.[0-9]{1,3})?|[0-9]{1,18}m|[0-9]{1,5}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi))$
                x-kubernetes-int-or-string: true
              allocationRatio:
                allOf:
                - pattern: '[1-9]'
                default: '1'
                description: 'Capacity is (total - reserved) times this. Quote a fraction: "1.5".'
                maxLength: 24
                maximum: 1000000000000000
                minimum: 1
                pattern: ^([0-9]{1,15}(\.[0-9]{1,3})?|[0-9]{1,18}m|[0-9]{1,5}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi))$
                x-kubernetes-int-or-string: true
            required:
            - provider
            - resourceClass
            - total
            type: object
            x-kubernetes-validations:
            - message: provider cannot be changed
              rule: self.provider == oldSelf.provider
            - message: resourceClass cannot be changed
              rule: self.resourceClass == oldSelf.resourceClass
            - message: reserved must not be above total
              rule: quantity(string(self.reserved)).compareTo(quantity(string(self.total))) <= 0
            - message: minUnit must not be above maxUnit
              rule: '!has(self.maxUnit) || quantity(string(self.minUnit)).compareTo(quantity(string(self.maxUnit)))
                <= 0'
          status:
            description: A report that trails the ledger by a moment. No decision reads it.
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
              capacity:
                type: string
              used:
                type: string
              free:
                type: string
            type: object
        required:
        - spec
        type: object
