---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: stacks.stack.example.com
spec:
  group: stack.example.com
  names:
    kind: Stack
    listKind: StackList
    plural: stacks
    singular: stack
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Stack keeps a list of manifests applied.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: StackSpec says what to apply, where, and as whom.
            properties:
              kubeconfig:
                description: Kubeconfig gives another cluster to apply the manifests
                  in, and the credentials to do it with.
                properties:
                  key:
                    maxLength: 253
                    type: string
                  name:
                    maxLength: 253
                    type: string
                required:
                - key
                - name
                type: object
              manifests:
                description: |-
                  Manifests are objects of any kind. In their strings, ${values.NAME} stands for a value as
                  text. A string that is only ${raw.NAME} is replaced by the value itself, which may be a
                  number, a list or a map. $${ in place of ${ leaves either as it is.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              serviceAccountName:
                description: |-
                  ServiceAccountName is an account of the Stack's namespace. It reads the values and the
                  kubeconfig, and applies the manifests if there is no kubeconfig.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              values:
                description: Values are read in the Stack's own cluster.
                items:
                  description: A Value is taken from another object.
                  properties:
                    field:
                      description: A Field is a part of an object of any kind but
                        Secret.
                      properties:
                        apiVersion:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          description: Namespace defaults to the Stack's.
                          type: string
                        path:
                          description: Path is a JSONPath, such as .status.endpoint.
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      - path
                      type: object
                    name:
                      maxLength: 63
                      pattern: ^[A-Za-z0-9_-]+$
                      type: string
                    secret:
                      description: Secret gives a value that may be used only in the
                        stringData of a Secret.
                      properties:
                        key:
                          maxLength: 253
                          type: string
                        name:
                          maxLength: 253
                          type: string
                      required:
                      - key
                      - name
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: exactly one of the fields in [field secret] must be set
                    rule: '[has(self.field),has(self.secret)].filter(x,x==true).size()
                      == 1'
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            required:
            - serviceAccountName
            type: object
            x-kubernetes-validations:
            - message: kubeconfig cannot be changed; create another Stack
              rule: has(self.kubeconfig) == has(oldSelf.kubeconfig) && (!has(self.kubeconfig)
                || self.kubeconfig == oldSelf.kubeconfig)
          status:
            description: StackStatus says how far the manifests have got.
            properties:
              children:
                description: Children are the objects that the Stack has applied,
                  or has yet to remove.
                items:
                  description: A Child is the state of one object.
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    message:
                      description: Message says why the child is not ready.
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    ready:
                      type: boolean
                  required:
                  - apiVersion
                  - kind
                  - name
                  - ready
                  type: object
                type: array
              conditions:
                description: Conditions has Ready, which is true once every child
                  is applied and ready.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
