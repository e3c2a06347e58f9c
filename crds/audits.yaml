# Generated from the models in kubeplace.api by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: audits.kubeplace.io
spec:
  group: kubeplace.io
  scope: Cluster
  names:
    kind: Audit
    plural: audits
    singular: audit
    shortNames:
    - aud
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
    - name: Schedule
      type: string
      jsonPath: .spec.schedule
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Plan
      type: string
      jsonPath: .status.plan
    - name: Result
      type: string
      jsonPath: .status.conditions[0].message
    - name: Next
      type: string
      jsonPath: .status.nextRun
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Looks for a better placement towards one goal, once or on a schedule.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              goal:
                description: 'defragment, consolidate, balance, quality-of-service, drain, maintenance, evacuate,
                  compliance, or

                  the name of an entry point in the group kubeplace.strategies.'
                maxLength: 63
                pattern: ^[A-Za-z][A-Za-z0-9_-]*$
                type: string
              schedule:
                description: 'As in cron, in UTC. Default: once, and again after each edit.'
                maxLength: 317
                type: string
              automatic:
                description: Apply its plans without approval.
                type: boolean
              reportOnly:
                description: Write findings, and never a plan.
                type: boolean
              scope:
                properties:
                  nodeSelector:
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
                    description: Pods are moved only from these nodes, and only to them.
                  namespaces:
                    description: 'Only their pods are moved, or given room. Default: all.'
                    items:
                      maxLength: 253
                      minLength: 1
                      type: string
                    maxItems: 512
                    type: array
                  podSelector:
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
                type: object
              maxMoves:
                description: 'The most pods that one plan evicts. Default: 10.'
                maximum: 500
                minimum: 1
                type: integer
              moveTimeoutSeconds:
                description: 'For an eviction to be allowed, and again for the replacement to be ready. Default:
                  600.'
                maximum: 86400
                minimum: 1
                type: integer
              rules:
                description: What compliance checks. With any goal, no move breaks one.
                items:
                  properties:
                    name:
                      maxLength: 63
                      pattern: ^[A-Za-z][A-Za-z0-9_-]*$
                      type: string
                    expression:
                      description: CEL that is true of a placement that complies. It sees pod, node, cards and neighbours.
                      maxLength: 4096
                      type: string
                    message:
                      maxLength: 1024
                      type: string
                  required:
                  - name
                  - expression
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              providers:
                description: 'For maintenance and evacuate: nodes, or cards such as NODE.gpu-0. For drain: nodes.'
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 512
                type: array
              load:
                properties:
                  name:
                    maxLength: 63
                    pattern: ^[A-Za-z][A-Za-z0-9_-]*$
                    type: string
                  resource:
                    description: From metrics.k8s.io, in percent of the node's capacity in the ledger.
                    enum:
                    - cpu
                    - memory
                    type: string
                  prometheus:
                    maxLength: 1024
                    pattern: ^https?://[^\s/]+
                    type: string
                  query:
                    maxLength: 4096
                    type: string
                  nodeLabel:
                    description: 'The label of the query''s series that names the node. Default: node.'
                    maxLength: 253
                    minLength: 1
                    type: string
                  intervalSeconds:
                    description: 'Default: 15.'
                    maximum: 3600
                    minimum: 0.1
                    type: number
                  maxAgeSeconds:
                    description: 'A value is dropped when it has not been renewed for this long. Default: 120.'
                    maximum: 86400
                    minimum: 0.1
                    type: number
                  ratio:
                    description: 'Its factor in the Metrics weigher. Default: 1.'
                    maximum: 1000000000.0
                    minimum: -1000000000.0
                    type: number
                  max:
                    description: A node above this is hot, and no move takes a node above it.
                    type: number
                  follows:
                    description: 'What a pod''s part of its node''s load goes by: its cpu, memory or gpu request,
                      or one of podMetrics.

                      Default: the resource, or gpu.'
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - max
                type: object
                x-kubernetes-validations:
                - message: give either resource, or prometheus and query
                  rule: 'has(self.resource) ? !has(self.query) : has(self.query) && has(self.prometheus)'
                description: For balance.
              prometheus:
                description: Where pods' metrics come from.
                maxLength: 1024
                pattern: ^https?://[^\s/]+
                type: string
              podMetrics:
                additionalProperties:
                  maxLength: 4096
                  type: string
                description: By a metric's name, a query with one series for each value of the labels namespace
                  and pod.
                maxProperties: 32
                type: object
              characters:
                description: 'For quality-of-service: characters that every pod is held against, besides its own.'
                items:
                  maxLength: 4096
                  type: string
                maxItems: 32
                type: array
              stopSeconds:
                description: 'For quality-of-service: stop a noisy pod for this long if it fits nowhere else. Default:
                  never.'
                maximum: 86400
                minimum: 1
                type: integer
              cooldownSeconds:
                description: 'Metrics trail a move, so those of a node that a plan touched count only after this.
                  Default: 300.'
                maximum: 86400
                minimum: 0
                type: integer
              args:
                additionalProperties:
                  maxLength: 1024
                  type: string
                description: For a strategy of your own.
                maxProperties: 64
                type: object
            required:
            - goal
            type: object
            x-kubernetes-validations:
            - message: balance needs load
              rule: self.goal != 'balance' || has(self.load)
            - message: maintenance needs providers
              rule: self.goal != 'maintenance' || has(self.providers)
            - message: drain needs providers
              rule: self.goal != 'drain' || has(self.providers)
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
              runs:
                type: integer
              lastRun:
                type: string
              nextRun:
                type: string
              plan:
                description: The last run's ActionPlan, if there was anything to do.
                type: string
              findings:
                items:
                  properties:
                    subject:
                      type: string
                    kind:
                      type: string
                    message:
                      type: string
                  required:
                  - subject
                  - kind
                  - message
                  type: object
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
            type: object
        required:
        - spec
        type: object
