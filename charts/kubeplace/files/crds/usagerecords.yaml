# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagerecords.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: UsageRecord
    plural: usagerecords
    singular: usagerecord
    shortNames:
    - ur
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: Until
      type: string
      jsonPath: .spec.until
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: The card-seconds and the cost of one hour or one day. The operator writes it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              start:
                format: date-time
                type: string
              end:
                format: date-time
                type: string
              until:
                description: All use from the start to this moment is counted, and none after it.
                format: date-time
                type: string
              lines:
                items:
                  properties:
                    namespace:
                      description: In a record that is full, the smallest namespaces are summed as (other).
                      type: string
                    quotas:
                      description: The PlacementQuotas that the namespace was held to.
                      items:
                        type: string
                      type: array
                    model:
                      description: The cards' model. It is absent for the cost of pods without cards.
                      type: string
                    cardSeconds:
                      minimum: 0
                      type: number
                    cost:
                      minimum: 0
                      type: number
                    cards:
                      description: What was still held at `until`.
                      minimum: 0
                      type: number
                    costPerHour:
                      description: What that cost.
                      minimum: 0
                      type: number
                  required:
                  - namespace
                  type: object
                maxItems: 5000
                type: array
            required:
            - start
            - end
            - until
            type: object
        required:
        - spec
        type: object
