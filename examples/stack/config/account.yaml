# The controller may act as any ServiceAccount, and so may whoever can write a Stack in that
# account's namespace. To narrow that, give the role's rule for serviceaccounts some resourceNames.
apiVersion: v1
kind: Namespace
metadata: {name: stack-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: stack-system, name: controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: stack-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stack-controller}
subjects:
- {kind: ServiceAccount, namespace: stack-system, name: controller}
