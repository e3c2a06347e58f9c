# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: aggregates.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: Aggregate
    plural: aggregates
    singular: aggregate
    shortNames:
    - agg
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Tenants
      type: string
      jsonPath: .spec.tenants
    - name: Required traits
      type: string
      jsonPath: .spec.requiredTraits
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: What holds for the providers that have this name among their aggregates.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              metadata:
                additionalProperties:
                  maxLength: 1024
                  type: string
                description: What aggregate_instance_extra_specs match.
                maxProperties: 512
                type: object
              tenants:
                description: Only these namespaces' pods are placed on its hosts.
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 4096
                type: array
                x-kubernetes-list-type: set
              requiredTraits:
                description: Only pods that require all these traits are placed on its hosts.
                items:
                  maxLength: 255
                  pattern: ^[A-Z0-9_]+$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              multipliers:
                additionalProperties:
                  maximum: 1000000000.0
                  minimum: -1000000000.0
                  type: number
                description: By the name of a weigher that the policy has.
                maxProperties: 64
                type: object
              limits:
                properties:
                  numInstances:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                  ioOps:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                type: object
                description: For the filters NumInstances and IoOps, where the policy has them.
              price:
                description: Of each of its nodes.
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
              cardPrice:
                description: Of each card in it or on its nodes.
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
        required:
        - spec
        type: object
