# Whoever can create an EnvBinding can then read and roll these workloads in
# that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: duckwatch-opt-in-workloads
  labels:
    duckwatch.dev/envbinding: "true"
rules:
- apiGroups: [apps]
  resources: [deployments, statefulsets, daemonsets]
  verbs: [get, list, watch, patch]
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [get, list, watch, patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list] # to see which ConfigMaps a CronJob's Jobs still need
