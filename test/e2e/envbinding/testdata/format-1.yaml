# What the controller of the released commit stored, as the API server returned it. The
# superseded ConfigMap of "web" is retained for a century. That of "workers" is overdue: its
# record has been moved a year back.
---
apiVersion: db.example.com/v1
kind: Database
metadata:
  creationTimestamp: "2026-12-29T04:54:42Z"
  generation: 2
  managedFields:
  - apiVersion: db.example.com/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:endpoint: {}
    manager: test
    operation: Apply
    time: "2026-12-29T04:54:42Z"
  name: orders
  namespace: released
  uid: 0a496d6e-8c1c-4189-bbd7-94ed753ebc3b
status:
  endpoint: two
---
apiVersion: apps/v1
kind: Deployment
metadata:
  creationTimestamp: "2026-12-29T04:54:42Z"
  generation: 3
  labels:
    tier: ""
  managedFields:
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:template:
          f:spec:
            f:containers:
              k:{"name":"app"}:
                f:envFrom: {}
    manager: duckwatch-envbinding
    operation: Update
    time: "2026-12-29T04:54:42Z"
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:labels:
          .: {}
          f:tier: {}
      f:spec:
        f:progressDeadlineSeconds: {}
        f:replicas: {}
        f:revisionHistoryLimit: {}
        f:selector: {}
        f:strategy:
          f:rollingUpdate:
            .: {}
            f:maxSurge: {}
            f:maxUnavailable: {}
          f:type: {}
        f:template:
          f:metadata:
            f:labels:
              .: {}
              f:app: {}
          f:spec:
            f:containers:
              k:{"name":"app"}:
                .: {}
                f:image: {}
                f:imagePullPolicy: {}
                f:name: {}
                f:resources: {}
                f:terminationMessagePath: {}
                f:terminationMessagePolicy: {}
            f:dnsPolicy: {}
            f:restartPolicy: {}
            f:schedulerName: {}
            f:securityContext: {}
            f:terminationGracePeriodSeconds: {}
    manager: envbinding.test
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: web
  namespace: released
  uid: 9c0d3512-6937-4682-94f9-da822fbf87b3
spec:
  progressDeadlineSeconds: 600
  replicas: 1
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: web
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
      - envFrom:
        - configMapRef:
            name: web-4b5e57f64ee9a62a19
        image: example.com/app
        imagePullPolicy: Always
        name: app
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  creationTimestamp: "2026-12-29T04:54:42Z"
  generation: 3
  labels:
    tier: back
  managedFields:
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:template:
          f:spec:
            f:containers:
              k:{"name":"app"}:
                f:envFrom: {}
    manager: duckwatch-envbinding
    operation: Update
    time: "2026-12-29T04:54:42Z"
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:labels:
          .: {}
          f:tier: {}
      f:spec:
        f:progressDeadlineSeconds: {}
        f:replicas: {}
        f:revisionHistoryLimit: {}
        f:selector: {}
        f:strategy:
          f:rollingUpdate:
            .: {}
            f:maxSurge: {}
            f:maxUnavailable: {}
          f:type: {}
        f:template:
          f:metadata:
            f:labels:
              .: {}
              f:app: {}
          f:spec:
            f:containers:
              k:{"name":"app"}:
                .: {}
                f:image: {}
                f:imagePullPolicy: {}
                f:name: {}
                f:resources: {}
                f:terminationMessagePath: {}
                f:terminationMessagePolicy: {}
            f:dnsPolicy: {}
            f:restartPolicy: {}
            f:schedulerName: {}
            f:securityContext: {}
            f:terminationGracePeriodSeconds: {}
    manager: envbinding.test
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: worker
  namespace: released
  uid: 2cf134ea-8a12-4b66-8072-aab9364ae391
spec:
  progressDeadlineSeconds: 600
  replicas: 1
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: worker
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: worker
    spec:
      containers:
      - envFrom:
        - configMapRef:
            name: workers-ed574aa77ce49037b3
        image: example.com/app
        imagePullPolicy: Always
        name: app
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status: {}
---
apiVersion: v1
data:
  DB_URL: one
immutable: true
kind: ConfigMap
metadata:
  annotations:
    duckwatch.dev/envbinding: '{"v":1,"uid":"2292c78c-95ab-4c10-88d5-69365bacdc7c","requestedAt":"2026-12-29T04:54:42.557137774Z","deleteAt":"2126-12-05T04:54:42.557137774Z"}'
  creationTimestamp: "2026-12-29T04:54:42Z"
  finalizers:
  - duckwatch.dev/envbinding
  labels:
    duckwatch.dev/envbinding: active
    duckwatch.dev/envbinding-uid: 8ead7fc6-9621-46fa-9218-19b865745c6b
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          .: {}
          f:duckwatch.dev/envbinding: {}
    manager: controller
    operation: Update
    time: "2026-12-29T04:54:42Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:DB_URL: {}
      f:immutable: {}
      f:metadata:
        f:finalizers:
          .: {}
          v:"duckwatch.dev/envbinding": {}
        f:labels:
          .: {}
          f:duckwatch.dev/envbinding: {}
          f:duckwatch.dev/envbinding-uid: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"8ead7fc6-9621-46fa-9218-19b865745c6b"}: {}
    manager: duckwatch-envbinding
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: web-4b5e57f640152cb953
  namespace: released
  ownerReferences:
  - apiVersion: duckwatch.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: EnvBinding
    name: web
    uid: 8ead7fc6-9621-46fa-9218-19b865745c6b
  uid: 2292c78c-95ab-4c10-88d5-69365bacdc7c
---
apiVersion: v1
data:
  DB_URL: two
immutable: true
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-29T04:54:42Z"
  finalizers:
  - duckwatch.dev/envbinding
  labels:
    duckwatch.dev/envbinding: active
    duckwatch.dev/envbinding-uid: 8ead7fc6-9621-46fa-9218-19b865745c6b
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:DB_URL: {}
      f:immutable: {}
      f:metadata:
        f:finalizers:
          .: {}
          v:"duckwatch.dev/envbinding": {}
        f:labels:
          .: {}
          f:duckwatch.dev/envbinding: {}
          f:duckwatch.dev/envbinding-uid: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"8ead7fc6-9621-46fa-9218-19b865745c6b"}: {}
    manager: duckwatch-envbinding
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: web-4b5e57f64ee9a62a19
  namespace: released
  ownerReferences:
  - apiVersion: duckwatch.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: EnvBinding
    name: web
    uid: 8ead7fc6-9621-46fa-9218-19b865745c6b
  uid: dbd852d1-472b-4abb-8ff6-00e5e20549bc
---
apiVersion: v1
data:
  DB_URL: two
immutable: true
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-29T04:54:42Z"
  finalizers:
  - duckwatch.dev/envbinding
  labels:
    duckwatch.dev/envbinding: active
    duckwatch.dev/envbinding-uid: e846cfaa-2d03-4c6c-a54b-d209c1b3dc2b
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:DB_URL: {}
      f:immutable: {}
      f:metadata:
        f:finalizers:
          .: {}
          v:"duckwatch.dev/envbinding": {}
        f:labels:
          .: {}
          f:duckwatch.dev/envbinding: {}
          f:duckwatch.dev/envbinding-uid: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"e846cfaa-2d03-4c6c-a54b-d209c1b3dc2b"}: {}
    manager: duckwatch-envbinding
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: workers-ed574aa77ce49037b3
  namespace: released
  ownerReferences:
  - apiVersion: duckwatch.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: EnvBinding
    name: workers
    uid: e846cfaa-2d03-4c6c-a54b-d209c1b3dc2b
  uid: 06123faa-5a27-4585-834b-18dee1367c47
---
apiVersion: v1
data:
  DB_URL: one
immutable: true
kind: ConfigMap
metadata:
  annotations:
    duckwatch.dev/envbinding: '{"v":1,"uid":"32d4a3b4-09a6-4360-9f73-01e11bb446bf","requestedAt":"2025-12-29T04:54:42.555577673Z","deleteAt":"2025-12-29T05:04:42.555577673Z"}'
  creationTimestamp: "2026-12-29T04:54:42Z"
  finalizers:
  - duckwatch.dev/envbinding
  labels:
    duckwatch.dev/envbinding: active
    duckwatch.dev/envbinding-uid: e846cfaa-2d03-4c6c-a54b-d209c1b3dc2b
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          .: {}
          f:duckwatch.dev/envbinding: {}
    manager: controller
    operation: Update
    time: "2026-12-29T04:54:42Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        .: {}
        f:DB_URL: {}
      f:immutable: {}
      f:metadata:
        f:finalizers:
          .: {}
          v:"duckwatch.dev/envbinding": {}
        f:labels:
          .: {}
          f:duckwatch.dev/envbinding: {}
          f:duckwatch.dev/envbinding-uid: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"e846cfaa-2d03-4c6c-a54b-d209c1b3dc2b"}: {}
    manager: duckwatch-envbinding
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: workers-ed574aa7e67148815f
  namespace: released
  ownerReferences:
  - apiVersion: duckwatch.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: EnvBinding
    name: workers
    uid: e846cfaa-2d03-4c6c-a54b-d209c1b3dc2b
  uid: 32d4a3b4-09a6-4360-9f73-01e11bb446bf
---
apiVersion: duckwatch.dev/v1alpha1
kind: EnvBinding
metadata:
  creationTimestamp: "2026-12-29T04:54:42Z"
  finalizers:
  - duckwatch.dev/unbind
  generation: 2
  managedFields:
  - apiVersion: duckwatch.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          .: {}
          v:"duckwatch.dev/unbind": {}
    manager: controller
    operation: Update
    time: "2026-12-29T04:54:42Z"
  - apiVersion: duckwatch.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:conditions: {}
        f:configMapName: {}
        f:observedGeneration: {}
        f:subjectKinds: {}
    manager: duckwatch-envbinding
    operation: Update
    subresource: status
    time: "2026-12-29T04:54:42Z"
  - apiVersion: duckwatch.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        .: {}
        f:env:
          .: {}
          k:{"name":"DB_URL"}:
            .: {}
            f:fieldPath: {}
            f:from:
              .: {}
              f:apiVersion: {}
              f:kind: {}
              f:name: {}
            f:name: {}
        f:retainFor: {}
        f:subject:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:name: {}
    manager: envbinding.test
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: web
  namespace: released
  uid: 8ead7fc6-9621-46fa-9218-19b865745c6b
spec:
  env:
  - fieldPath: .status.endpoint
    from:
      apiVersion: db.example.com/v1
      kind: Database
      name: orders
    name: DB_URL
  retainFor: 876000h
  subject:
    apiVersion: apps/v1
    kind: Deployment
    name: web
status:
  conditions:
  - lastTransitionTime: "2026-12-29T04:54:42Z"
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-29T04:54:42Z"
    status: "True"
    type: SourcesResolved
  - lastTransitionTime: "2026-12-29T04:54:42Z"
    status: "True"
    type: SubjectBound
  configMapName: web-4b5e57f64ee9a62a19
  observedGeneration: 2
  subjectKinds:
  - apiVersion: apps/v1
    kind: Deployment
    name: web
---
apiVersion: duckwatch.dev/v1alpha1
kind: EnvBinding
metadata:
  creationTimestamp: "2026-12-29T04:54:42Z"
  finalizers:
  - duckwatch.dev/unbind
  generation: 1
  managedFields:
  - apiVersion: duckwatch.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          .: {}
          v:"duckwatch.dev/unbind": {}
    manager: controller
    operation: Update
    time: "2026-12-29T04:54:42Z"
  - apiVersion: duckwatch.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:conditions: {}
        f:configMapName: {}
        f:observedGeneration: {}
        f:subjectKinds: {}
    manager: duckwatch-envbinding
    operation: Update
    subresource: status
    time: "2026-12-29T04:54:42Z"
  - apiVersion: duckwatch.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        .: {}
        f:env:
          .: {}
          k:{"name":"DB_URL"}:
            .: {}
            f:fieldPath: {}
            f:from:
              .: {}
              f:apiVersion: {}
              f:kind: {}
              f:name: {}
            f:name: {}
        f:retainFor: {}
        f:subject:
          .: {}
          f:apiVersion: {}
          f:kind: {}
          f:selector: {}
    manager: envbinding.test
    operation: Update
    time: "2026-12-29T04:54:42Z"
  name: workers
  namespace: released
  uid: e846cfaa-2d03-4c6c-a54b-d209c1b3dc2b
spec:
  env:
  - fieldPath: .status.endpoint
    from:
      apiVersion: db.example.com/v1
      kind: Database
      name: orders
    name: DB_URL
  retainFor: 10m
  subject:
    apiVersion: apps/v1
    kind: Deployment
    selector:
      matchLabels:
        tier: back
status:
  conditions:
  - lastTransitionTime: "2026-12-29T04:54:42Z"
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-29T04:54:42Z"
    status: "True"
    type: SourcesResolved
  - lastTransitionTime: "2026-12-29T04:54:42Z"
    status: "True"
    type: SubjectBound
  configMapName: workers-ed574aa77ce49037b3
  observedGeneration: 1
  subjectKinds:
  - apiVersion: apps/v1
    kind: Deployment
