# Whoever can create an EnvBinding can then read the Services of that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: duckwatch-opt-in-services
  labels:
    duckwatch.dev/envbinding: "true"
rules:
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch]
