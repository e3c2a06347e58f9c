# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: actionplans.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: ActionPlan
    plural: actionplans
    singular: actionplan
    shortNames:
    - ap
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Goal
      type: string
      jsonPath: .spec.goal
    - name: Decision
      type: string
      jsonPath: .spec.decision
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Done
      type: string
      jsonPath: .status.progress
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Ordered moves, each with its reason and its destination. `kubectl place plan show` prints one.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              decision:
                default: Pending
                description: Nothing happens until it is Approved.
                enum:
                - Pending
                - Approved
                - Cancelled
                type: string
              audit:
                maxLength: 253
                minLength: 1
                type: string
              goal:
                maxLength: 63
                pattern: ^[A-Za-z][A-Za-z0-9_-]*$
                type: string
              moveTimeoutSeconds:
                maximum: 86400
                minimum: 1
                type: integer
              stopSeconds:
                maximum: 86400
                minimum: 1
                type: integer
              disable:
                description: 'Providers that take no new claims from the plan''s start until it is cancelled. A
                  node is

                  cordoned too.'
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 512
                type: array
              moves:
                items:
                  properties:
                    action:
                      description: 'Move: evict the pod, and place its replacement. Admit: place a pod that waits.
                        Stop: evict the pod,

                        and hold its replacement back for a while.'
                      enum:
                      - Move
                      - Admit
                      - Stop
                      type: string
                    batch:
                      description: The moves of a batch serve one end, and all their rooms are held before the first
                        begins.
                      type: integer
                    namespace:
                      maxLength: 253
                      minLength: 1
                      type: string
                    pod:
                      properties:
                        name:
                          maxLength: 253
                          minLength: 1
                          type: string
                        uid:
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      - uid
                      type: object
                    controller:
                      properties:
                        name:
                          maxLength: 253
                          minLength: 1
                          type: string
                        uid:
                          maxLength: 253
                          minLength: 1
                          type: string
                        kind:
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      - uid
                      - kind
                      type: object
                    reason:
                      maxLength: 1024
                      type: string
                    fromNode:
                      maxLength: 253
                      minLength: 1
                      type: string
                    fromCards:
                      maxLength: 16384
                      type: string
                    to:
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
                          description: Allocations, as NAMESPACE/NAME, that are about to go. Their room is this
                            Reservation's as they do.
                          items:
                            maxLength: 317
                            type: string
                          maxItems: 512
                          type: array
                        cards:
                          maxLength: 16384
                          type: string
                      required:
                      - nodeName
                      type: object
                    gang:
                      description: 'For Admit: the pod''s gang. A batch''s members of it get their room together,
                        or not at all.'
                      maxLength: 253
                      minLength: 1
                      type: string
                    expected:
                      properties:
                        role:
                          type: string
                        index:
                          description: Its number among the pods of its role.
                          minimum: 0
                          type: integer
                      type: object
                      description: Set for a gang's member that its controller has yet to create, whose name and
                        UID are made up.
                  required:
                  - action
                  - batch
                  - namespace
                  - pod
                  - reason
                  - to
                  type: object
                maxItems: 1500
                type: array
              indicators:
                items:
                  properties:
                    name:
                      type: string
                    before:
                      type: number
                    after:
                      type: number
                  required:
                  - name
                  - before
                  - after
                  type: object
                type: array
            required:
            - goal
            type: object
            x-kubernetes-validations:
            - message: an approved plan can only be cancelled, and a cancelled one stays so
              rule: self.decision in [oldSelf.decision, 'Cancelled'] || oldSelf.decision == 'Pending'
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
                - Recommended
                - Running
                - Succeeded
                - Stale
                - Failed
                - Cancelled
                - Superseded
                type: string
              message:
                type: string
              progress:
                type: string
              finished:
                type: string
              disabled:
                description: Whether the providers under disable are out of service by this plan.
                type: boolean
              moves:
                items:
                  properties:
                    state:
                      enum:
                      - Planned
                      - Started
                      - Done
                      type: string
                    since:
                      type: string
                    replacement:
                      type: string
                  required:
                  - state
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
