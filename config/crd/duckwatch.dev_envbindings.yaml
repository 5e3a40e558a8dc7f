---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: envbindings.duckwatch.dev
spec:
  group: duckwatch.dev
  names:
    kind: EnvBinding
    listKind: EnvBindingList
    plural: envbindings
    singular: envbinding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.boundSubjects
      name: Bound
      type: integer
    - jsonPath: .status.configMapName
      name: ConfigMap
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          An EnvBinding feeds fields of any resources into the environment of
          workloads, and rolls the workloads when the fields change.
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
            description: Spec says which values go to which workloads.
            properties:
              containers:
                description: |-
                  Containers names the containers and init containers that get the variables.
                  The default is all of them.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-type: set
              env:
                description: Env lists the variables.
                items:
                  description: An EnvVar is one environment variable and the field
                    that it comes from.
                  properties:
                    default:
                      description: Default is the value while the object or the field
                        is missing.
                      type: string
                    fieldPath:
                      description: |-
                        FieldPath is a JSONPath as in a CRD's printer columns, such as
                        .status.endpoint. Without it the value is the object's Addressable URL, or
                        a core Service's cluster URL.
                      maxLength: 1024
                      type: string
                    from:
                      description: |-
                        From is the object to read. Cluster-scoped kinds are Refused, and so is a
                        Secret without secretKey.
                      properties:
                        apiVersion:
                          description: APIVersion is the group and version of the
                            object.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        kind:
                          description: Kind is the kind of the object.
                          maxLength: 63
                          pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                          type: string
                        name:
                          description: Name is the name of the object.
                          maxLength: 253
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: must not be . or .., nor contain / or %
                            rule: self != '.' && self != '..' && !self.contains('/')
                              && !self.contains('%')
                        namespace:
                          description: Namespace can only be the EnvBinding's own.
                            Any other is Refused.
                          maxLength: 63
                          type: string
                      required:
                      - apiVersion
                      - kind
                      - name
                      type: object
                    name:
                      description: 'Name is the name of the variable: any printable
                        ASCII but "=".'
                      maxLength: 253
                      pattern: ^[ -<>-~]+$
                      type: string
                    optional:
                      description: Optional leaves the variable out while the object
                        or the field is missing.
                      type: boolean
                    port:
                      anyOf:
                      - type: integer
                      - type: string
                      description: Port is the name or the number of the port to put
                        into a Service's URL.
                      x-kubernetes-int-or-string: true
                      x-kubernetes-validations:
                      - message: must be a port's name, or a number from 1 to 65535
                        rule: self >= 1 && self <= 65535 || size(self) >= 1 && size(self)
                          <= 63
                    secretKey:
                      description: |-
                        SecretKey makes the variable a secretKeyRef to this key of the Secret that the
                        field names. The Secret's data is never read.
                      maxLength: 253
                      pattern: ^\.?[-_A-Za-z0-9][-._A-Za-z0-9]*$
                      type: string
                  required:
                  - from
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: give only one of default and optional
                    rule: '!has(self.default) || !has(self.optional) || !self.optional'
                  - message: a secretKey can be optional, but has no default
                    rule: '!has(self.secretKey) || !has(self.default)'
                  - message: secretKey needs either a fieldPath to the name of a Secret,
                      or the Secret itself in from
                    rule: '!has(self.secretKey) || has(self.fieldPath) != (self.from.kind
                      == ''Secret'' && self.from.apiVersion == ''v1'')'
                  - message: port is for the URL of a core Service, so it goes with
                      no fieldPath
                    rule: '!has(self.port) || !has(self.fieldPath) && self.from.kind
                      == ''Service'' && self.from.apiVersion == ''v1'''
                maxItems: 256
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              inject:
                description: |-
                  Inject is Env for one env entry for each variable, which server-side apply leaves
                  alone, or EnvFrom for one envFrom entry in each container. The default is Env, except
                  where leaving envFrom would itself roll a workload, or change one of its variables.
                enum:
                - EnvFrom
                - Env
                type: string
              retainFor:
                default: 10m
                description: |-
                  RetainFor is how long a superseded ConfigMap stays after the last subject
                  has moved off it, such as 90s or 1h30m. The default is 10m.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration that is not negative, such as 90s or
                    1h30m
                  rule: duration(self) >= duration('0s')
              serviceAccountName:
                description: |-
                  ServiceAccountName is the account of this namespace as which the sources are
                  read and the subjects patched. The default is the controller's own.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              subject:
                description: |-
                  Subject is the workloads to bind, of any kind with a pod template at
                  spec.template, or as in a CronJob at spec.jobTemplate.spec.template.
                properties:
                  apiVersion:
                    description: APIVersion is the group and version of the workloads,
                      such as apps/v1.
                    maxLength: 317
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  kind:
                    description: Kind is the kind of the workloads, such as Deployment.
                    maxLength: 63
                    pattern: ^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$
                    type: string
                  name:
                    description: Name picks one workload.
                    maxLength: 253
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not be . or .., nor contain / or %
                      rule: self != '.' && self != '..' && !self.contains('/') &&
                        !self.contains('%')
                  namespace:
                    description: Namespace can only be the EnvBinding's own. Any other
                      is Refused.
                    maxLength: 63
                    type: string
                  selector:
                    description: |-
                      Selector picks workloads by their own labels, not their pods'. An empty
                      one picks every workload of the kind in the namespace.
                    properties:
                      matchExpressions:
                        description: matchExpressions is a list of label selector
                          requirements. The requirements are ANDed.
                        items:
                          description: |-
                            A label selector requirement is a selector that contains values, a key, and an operator that
                            relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector
                                applies to.
                              type: string
                            operator:
                              description: |-
                                operator represents a key's relationship to a set of values.
                                Valid operators are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: |-
                                values is an array of string values. If the operator is In or NotIn,
                                the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                the values array must be empty. This array is replaced during a strategic
                                merge patch.
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: |-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                          map is equivalent to an element of matchExpressions, whose key field is "key", the
                          operator is "In", and the values array contains only "value". The requirements are ANDed.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-validations:
                    - message: each operator must be In or NotIn with values, or Exists
                        or DoesNotExist without
                      rule: '!has(self.matchExpressions) || self.matchExpressions.all(e,
                        e.operator in (has(e.values) && size(e.values) > 0 ? [''In'',
                        ''NotIn''] : [''Exists'', ''DoesNotExist'']))'
                required:
                - apiVersion
                - kind
                type: object
                x-kubernetes-validations:
                - message: exactly one of name and selector must be set
                  rule: has(self.name) != has(self.selector)
            required:
            - env
            - subject
            type: object
            x-kubernetes-validations:
            - message: 'a name that cannot be a ConfigMap''s key needs inject: Env;
                a key has letters, digits, ''-'', ''_'' and ''.'', and does not start
                with ''..'''
              rule: '!has(self.inject) || self.inject == ''Env'' || self.env.all(e,
                has(e.secretKey) || e.name.matches(''^[-._A-Za-z0-9]+$'') && e.name
                != ''.'' && !e.name.startsWith(''..''))'
          status:
            description: Status is written by the controller.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: |-
                  Annotations is additional Status fields for the Resource to save some
                  additional State as well as convey more information to the user. This is
                  roughly akin to Annotations on any k8s resource, just the reconciler conveying
                  richer information outwards.
                type: object
              boundSubjects:
                description: BoundSubjects is how many subjects have the last good
                  values.
                format: int32
                type: integer
              conditions:
                description: Conditions the latest available observations of a resource's
                  current state.
                items:
                  description: |-
                    Condition defines a readiness condition for a Knative resource.
                    See: https://github.com/kubernetes/community/blob/master/contributors/devel/sig-architecture/api-conventions.md#typical-status-properties
                  properties:
                    lastTransitionTime:
                      description: |-
                        LastTransitionTime is the last time the condition transitioned from one status to another.
                        We use VolatileTime in place of metav1.Time to exclude this from creating equality.Semantic
                        differences (all other things held constant).
                      type: string
                    message:
                      description: A human readable message indicating details about
                        the transition.
                      type: string
                    reason:
                      description: The reason for the condition's last transition.
                      type: string
                    severity:
                      description: |-
                        Severity with which to treat failures of this type of condition.
                        When this is not specified, it defaults to Error.
                      type: string
                    status:
                      description: Status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: Type of condition.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              configMapName:
                description: ConfigMapName names the ConfigMap that holds the last
                  good values.
                type: string
              observedGeneration:
                description: |-
                  ObservedGeneration is the 'Generation' of the Service that
                  was last processed by the controller.
                format: int64
                type: integer
              secretEntries:
                description: |-
                  SecretEntries has a hash for each secretKeyRef that the controller has put into a
                  workload, so that it knows them even if the workload's annotation is cleared.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              secretKeys:
                description: SecretKeys are those of the last good values that come
                  from Secrets.
                items:
                  description: A SecretKey is a variable that refers to a key of a
                    Secret.
                  properties:
                    key:
                      description: Key is the key in the Secret.
                      type: string
                    optional:
                      description: Optional lets a pod start without the Secret or
                        the key.
                      type: boolean
                    secret:
                      description: Secret is the name of the Secret.
                      type: string
                    variable:
                      description: Variable is the name of the variable.
                      type: string
                    version:
                      description: Version is the Secret's resourceVersion, if the
                        account may watch it.
                      type: string
                  required:
                  - key
                  - secret
                  - variable
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              subjectKinds:
                description: |-
                  SubjectKinds says where bound workloads may be. An entry is stored before
                  a workload is patched and stays until none is bound there, so that each
                  can be found again whatever becomes of the spec.
                items:
                  description: A SubjectKind is a kind that may have bound workloads.
                  properties:
                    apiVersion:
                      description: |-
                        APIVersion is the one that they were patched in. Once it is no longer
                        served, the group's preferred version stands in.
                      type: string
                    kind:
                      description: Kind is the kind of the workloads.
                      type: string
                    name:
                      description: Name narrows the entry to one workload. It is empty
                        for a selector.
                      type: string
                    resource:
                      description: Resource is the kind's plural, unless that is the
                        one that client-go guesses.
                      type: string
                  required:
                  - apiVersion
                  - kind
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
            x-kubernetes-validations:
            - message: each lastTransitionTime must be an RFC 3339 time
              rule: '!has(self.conditions) || self.conditions.all(c, !has(c.lastTransitionTime)
                || type(timestamp(c.lastTransitionTime)) == google.protobuf.Timestamp)'
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
