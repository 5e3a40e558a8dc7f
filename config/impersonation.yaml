# For spec.serviceAccountName. Whoever can write an EnvBinding can then act as
# any ServiceAccount of that namespace, and the controller as any of the cluster.
# To narrow that, add resourceNames, or bind the role with RoleBindings instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: duckwatch-impersonation
rules:
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, impersonate] # get tells a deletion whether to wait for the account
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: duckwatch-controller-impersonation
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: duckwatch-impersonation}
subjects:
- {kind: ServiceAccount, namespace: duckwatch-system, name: controller}
