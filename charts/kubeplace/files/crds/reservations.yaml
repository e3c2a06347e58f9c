# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.kubeplace.io
spec:
  group: kubeplace.io
  scope: Namespaced
  names:
    kind: Reservation
    plural: reservations
    singular: reservation
    shortNames:
    - rsv
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Count
      type: string
      jsonPath: .spec.count
    - name: Held
      type: string
      jsonPath: .status.held
    - name: Taken
      type: string
      jsonPath: .status.taken
    - name: Expires
      type: string
      jsonPath: .status.expires
    - name: Message
      type: string
      jsonPath: .status.conditions[0].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Room that is held for the pods that match, which take it over with no instant in between.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              selector:
                properties:
                  matchLabels:
                    additionalProperties:
                      maxLength: 317
                      type: string
                    maxProperties: 64
                    type: object
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 317
                            type: string
                          maxItems: 512
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 64
                    type: array
                type: object
                description: On the pod's labels. An empty one selects every pod.
              ownerUid:
                description: The UID of the pod, or of its controller.
                maxLength: 253
                minLength: 1
                type: string
              paused:
                description: The pods that match are placed nowhere.
                type: boolean
              resources:
                additionalProperties:
                  maxLength: 64
                  x-kubernetes-int-or-string: true
                description: The room for one pod, as a container's limits would ask for it.
                maxProperties: 32
                type: object
              annotations:
                additionalProperties:
                  maxLength: 1024
                  type: string
                description: 'As on a pod: kubeplace.io/gpu-models, kubeplace.io/flavor and so on.'
                maxProperties: 32
                type: object
              nodeSelector:
                additionalProperties:
                  maxLength: 317
                  type: string
                maxProperties: 64
                type: object
              tolerations:
                items:
                  properties:
                    key:
                      maxLength: 317
                      type: string
                    operator:
                      enum:
                      - Equal
                      - Exists
                      type: string
                    value:
                      maxLength: 317
                      type: string
                    effect:
                      enum:
                      - ''
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                  type: object
                maxItems: 64
                type: array
              count:
                default: 1
                description: For how many pods. Each room serves one pod, once.
                maximum: 256
                minimum: 1
                type: integer
              place:
                properties:
                  nodeName:
                    maxLength: 253
                    minLength: 1
                    type: string
                  resources:
                    items:
                      properties:
                        provider:
                          maxLength: 253
                          minLength: 1
                          type: string
                        resourceClass:
                          maxLength: 255
                          pattern: ^(CUSTOM_[A-Z0-9_]+|VCPU|MEMORY_MB|DISK_GB|PCI_DEVICE|SRIOV_NET_VF|NUMA_SOCKET|NUMA_CORE|NUMA_THREAD|NUMA_MEMORY_MB|IPV4_ADDRESS|VGPU|VGPU_DISPLAY_HEAD|NET_BW_EGR_KILOBIT_PER_SEC|NET_BW_IGR_KILOBIT_PER_SEC|PCPU|MEM_ENCRYPTION_CONTEXT|FPGA|PGPU|NET_PACKET_RATE_KILOPACKET_PER_SEC|NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC|NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC)$
                          type: string
                        amount:
                          allOf:
                          - pattern: '[1-9]'
                          maxLength: 24
                          maximum: 1000000000000000
                          minimum: 1
                          pattern: ^([0-9]{1,15}(\.[0-9]{1,3})?|[0-9]{1,18}m|[0-9]{1,5}(\.[0-9]{1,3})?(k|M|G|Ki|Mi|Gi))$
                          x-kubernetes-int-or-string: true
                      required:
                      - provider
                      - resourceClass
                      - amount
                      type: object
                    maxItems: 512
                    type: array
                    x-kubernetes-list-map-keys:
                    - provider
                    - resourceClass
                    x-kubernetes-list-type: map
                  after:
                    description: Allocations, as NAMESPACE/NAME, that are about to go. Their room is this Reservation's
                      as they do.
                    items:
                      maxLength: 317
                      type: string
                    maxItems: 512
                    type: array
                required:
                - nodeName
                type: object
                description: Exactly this room, in place of resources.
              start:
                description: 'Room is taken from this time on. Default: now.'
                format: date-time
                type: string
              expires:
                format: date-time
                type: string
              ttlSeconds:
                description: 'From the start, if expires is not given. Default: a day.'
                maximum: 316224000
                minimum: 1
                type: integer
            type: object
            x-kubernetes-validations:
            - message: give either resources or place
              rule: has(self.resources) != has(self.place)
            - message: with a place, count is 1
              rule: '!has(self.place) || self.count == 1'
            - message: give either expires or ttlSeconds
              rule: '!(has(self.expires) && has(self.ttlSeconds))'
            - message: expires is before start
              rule: '!(has(self.start) && has(self.expires)) || self.start < self.expires'
            - message: resources cannot be changed
              rule: has(self.resources) == has(oldSelf.resources) && (!has(self.resources) || self.resources ==
                oldSelf.resources)
            - message: annotations cannot be changed
              rule: has(self.annotations) == has(oldSelf.annotations) && (!has(self.annotations) || self.annotations
                == oldSelf.annotations)
            - message: place cannot be changed
              rule: has(self.place) == has(oldSelf.place) && (!has(self.place) || self.place == oldSelf.place)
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
              phase:
                enum:
                - Scheduled
                - Pending
                - Held
                - Taken
                - Expired
                type: string
              held:
                type: integer
              taken:
                type: integer
              expires:
                type: string
              rooms:
                items:
                  properties:
                    slot:
                      type: integer
                    node:
                      type: string
                    cards:
                      type: string
                    takenBy:
                      description: The pod that has it now.
                      type: string
                  required:
                  - slot
                  - node
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
