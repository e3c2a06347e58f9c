# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: flavors.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: Flavor
    plural: flavors
    singular: flavor
    shortNames:
    - flv
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Specs
      type: string
      jsonPath: .spec.extraSpecs
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Extra specs under a name. A bound pod keeps those that it was placed with.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              extraSpecs:
                additionalProperties:
                  maxLength: 1024
                  type: string
                description: As in the annotation kubeplace.io/extra-specs, whose keys override these. Quote numbers.
                maxProperties: 256
                type: object
            required:
            - extraSpecs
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
            type: object
        required:
        - spec
        type: object
