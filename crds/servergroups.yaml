# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: servergroups.kubeplace.io
spec:
  group: kubeplace.io
  scope: Namespaced
  names:
    kind: ServerGroup
    plural: servergroups
    singular: servergroup
    shortNames:
    - sg
    categories:
    - kubeplace
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Policy
      type: string
      jsonPath: .spec.policy
    - name: Domain
      type: string
      jsonPath: .spec.domain
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Keeps the pods with the label kubeplace.io/server-group together or apart.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              policy:
                enum:
                - affinity
                - anti-affinity
                - soft-affinity
                - soft-anti-affinity
                type: string
              domain:
                default: host
                description: host, card, or a node label's key.
                maxLength: 253
                minLength: 1
                type: string
              maxPerDomain:
                description: 'Default: 1.'
                maximum: 1000000
                minimum: 1
                type: integer
            required:
            - policy
            type: object
            x-kubernetes-validations:
            - message: maxPerDomain is for anti-affinity
              rule: '!has(self.maxPerDomain) || self.policy == ''anti-affinity'''
        required:
        - spec
        type: object
