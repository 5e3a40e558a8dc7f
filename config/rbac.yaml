apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: duckwatch-system
  name: controller
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: duckwatch-controller
rules:
- apiGroups: [duckwatch.dev]
  resources: [envbindings]
  verbs: [get, list, watch, patch] # patch is for the finalizer
- apiGroups: [duckwatch.dev]
  # Some clusters ask for the second before a ConfigMap may block its owner's deletion.
  resources: [envbindings/status, envbindings/finalizers]
  verbs: [update]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get] # to tell a subject's kind that is not served from one that is gone
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: duckwatch-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: duckwatch-controller}
subjects:
- {kind: ServiceAccount, namespace: duckwatch-system, name: controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: duckwatch-system
  name: leader-election
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: duckwatch-system
  name: leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: leader-election}
subjects:
- {kind: ServiceAccount, namespace: duckwatch-system, name: controller}
---
# Sources and subjects are opted in by labelling a ClusterRole: for this role,
# or for one of the two duck types bound below. See opt-in/ for examples.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: duckwatch-envbinding
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      duckwatch.dev/envbinding: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: duckwatch-controller-envbinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: duckwatch-envbinding}
subjects:
- {kind: ServiceAccount, namespace: duckwatch-system, name: controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: duckwatch-controller-addressable
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: duckwatch-addressable}
subjects:
- {kind: ServiceAccount, namespace: duckwatch-system, name: controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: duckwatch-controller-podspecable
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: duckwatch-podspecable}
subjects:
- {kind: ServiceAccount, namespace: duckwatch-system, name: controller}
