# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: customnames.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: CustomName
    plural: customnames
    singular: customname
    shortNames:
    - cname
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.kind
    - name: Declares
      type: string
      jsonPath: .spec.name
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A custom trait or resource class that `kubeplace rest` knows even while no provider uses it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              kind:
                enum:
                - Trait
                - ResourceClass
                type: string
              name:
                maxLength: 255
                pattern: ^CUSTOM_[A-Z0-9_]+$
                type: string
            required:
            - kind
            - name
            type: object
        required:
        - spec
        type: object
