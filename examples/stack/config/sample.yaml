# A Stack, with its account and the objects that it takes values from. Apply it in any namespace.
apiVersion: v1
kind: ServiceAccount
metadata: {name: stack}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: stack}
rules:
- apiGroups: [""]
  resources: [configmaps, secrets, services]
  verbs: [get, list, watch, create, patch, delete]
# Where the admission plugin OwnerReferencesPermissionEnforcement is on, a child's owner reference needs this.
- {apiGroups: [stack.example.com], resources: [stacks/finalizers], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: stack}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stack}
subjects:
- {kind: ServiceAccount, name: stack}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  clusterIP: None
  ports: [{port: 5432}]
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: swordfish}
---
apiVersion: stack.example.com/v1alpha1
kind: Stack
metadata: {name: app}
spec:
  serviceAccountName: stack
  # kubeconfig: {name: edge, key: value}  # to apply in another cluster
  values:
  - name: port
    field: {apiVersion: v1, kind: Service, name: db, path: ".spec.ports[0].port"}
  - name: password
    secret: {name: db, key: password}
  manifests:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: app}
    data: {database: "db:${values.port}"}
  - apiVersion: v1
    kind: Secret
    metadata: {name: app}
    stringData: {url: "postgres://app:${values.password}@db:${values.port}"}
  - apiVersion: v1
    kind: Service
    metadata: {name: app-db}
    spec:
      type: ExternalName
      externalName: db.example.com
      ports: [{port: "${raw.port}"}]
