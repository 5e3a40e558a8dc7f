apiVersion: bench.example.com/v1
kind: Widget
metadata:
  name: template
  labels:
    app.kubernetes.io/name: template
    app.kubernetes.io/part-of: shop
    app.kubernetes.io/managed-by: widget-operator
    tier: backend
  annotations:
    checksum/config: 3f0a6c1de2b94857a1c3e5f7092b4d6e8a0c2e4f61738495a6b7c8d9e0f1a2b3
    example.com/creator: system:serviceaccount:delivery:pipeline
    example.com/revision: 8f14e45fceea167a5a36dedd4bea2543c9f0f895
spec:
  engine: postgres
  version: "17.2"
  replicas: 3
  storage: {class: fast-ssd, size: 100Gi, encrypted: true}
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 16Gi}
  backup: {schedule: "17 3 * * *", retain: 14, destination: "s3://backups.example.com/shop/orders"}
  parameters:
    max_connections: "400"
    shared_buffers: 2GB
    work_mem: 16MB
    log_min_duration_statement: 250ms
  users:
  - {name: orders, databases: [orders], roles: [read, write], passwordFrom: {name: orders-credentials, key: password}}
  - {name: reports, databases: [orders, history], roles: [read], passwordFrom: {name: reports-credentials, key: password}}
status:
  observedGeneration: 1
  address: {url: "http://template"}
  readyReplicas: 3
  lastBackup: {time: "2026-01-05T03:17:00Z", size: 41Gi, id: 20260105-031700-full}
  conditions:
  - {type: Ready, status: "True", reason: Serving, message: All replicas accept connections., lastTransitionTime: "2026-01-05T09:00:07Z"}
  - {type: BackedUp, status: "True", reason: Completed, message: The last backup is complete., lastTransitionTime: "2026-01-05T03:21:40Z"}
  - {type: Replicated, status: "True", reason: InSync, message: No replica is behind., lastTransitionTime: "2026-01-05T09:00:05Z"}
