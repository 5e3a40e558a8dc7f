---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stack-controller
rules:
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - impersonate
- apiGroups:
  - stack.example.com
  resources:
  - stacks
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - stack.example.com
  resources:
  - stacks/status
  verbs:
  - update
