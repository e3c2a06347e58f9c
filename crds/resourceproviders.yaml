# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceproviders.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: ResourceProvider
    plural: resourceproviders
    singular: resourceprovider
    shortNames:
    - rp
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.nodeName
    - name: Parent
      type: string
      jsonPath: .spec.parent
    - name: Device
      type: string
      jsonPath: .spec.device.kind
    - name: Model
      type: string
      jsonPath: .spec.device.model
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Traits
      type: string
      jsonPath: .spec.traits
      priority: 1
    - name: Aggregates
      type: string
      jsonPath: .spec.aggregates
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: 'Something that has inventory: a node, a card inside it, or a pool that nodes share.'
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              parent:
                description: The provider above this one. A root has none.
                maxLength: 253
                minLength: 1
                type: string
              nodeName:
                description: The Node that this root stands for.
                maxLength: 253
                minLength: 1
                type: string
              traits:
                description: 'What it is or can do: names from os-traits, or CUSTOM_ names.'
                items:
                  maxLength: 255
                  pattern: ^[A-Z0-9_]+$
                  type: string
                maxItems: 512
                type: array
                x-kubernetes-list-type: set
              aggregates:
                description: The groups that it belongs to, such as a rack, or the hosts that reach a storage pool.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 512
                type: array
                x-kubernetes-list-type: set
              device:
                properties:
                  kind:
                    enum:
                    - GPU
                    - FPGA
                    type: string
                  id:
                    description: The vendor's identifier, such as a GPU's UUID, where it is known.
                    maxLength: 253
                    minLength: 1
                    type: string
                  index:
                    description: Its number among the node's devices of this kind, or among its card's slices.
                    minimum: 0
                    type: integer
                  model:
                    maxLength: 253
                    minLength: 1
                    type: string
                  memoryMib:
                    description: 'Its memory, if no Inventory counts that: it is cut into slices, or shared in time.'
                    minimum: 0
                    type: integer
                  partOfCard:
                    description: 'How much of its card a slice is, such as 1/7. Default: the card''s slices are
                      equal.'
                    pattern: ^[1-9][0-9]{0,9}(/[1-9][0-9]{0,9})?$
                    type: string
                required:
                - kind
                type: object
                description: Set if it is a GPU, a slice of one, or an FPGA.
              price:
                description: Of a node or a card, for the Cost weigher.
                properties:
                  onDemand:
                    maximum: 1000000000.0
                    minimum: 0
                    type: number
                  reserved:
                    description: 'Default: the price on demand.'
                    maximum: 1000000000.0
                    minimum: 0
                    type: number
                  spot:
                    description: 'Default: the price on demand.'
                    maximum: 1000000000.0
                    minimum: 0
                    type: number
                required:
                - onDemand
                type: object
            type: object
            x-kubernetes-validations:
            - message: only a root may have a nodeName
              rule: '!(has(self.parent) && has(self.nodeName))'
            default: {}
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
            type: object
        type: object
