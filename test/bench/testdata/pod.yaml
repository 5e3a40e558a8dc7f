apiVersion: v1
kind: Pod
metadata:
  name: template
  labels:
    app.kubernetes.io/name: template
    app.kubernetes.io/part-of: shop
    pod-template-hash: 7d9c5b6f4d
    tier: backend
  annotations:
    checksum/config: 3f0a6c1de2b94857a1c3e5f7092b4d6e8a0c2e4f61738495a6b7c8d9e0f1a2b3
    prometheus.io/port: "9090"
    prometheus.io/scrape: "true"
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: service-7d9c5b6f4d, uid: 6b1f6a52-3c0e-4d8b-9a57-0f2e4c6d8b1a, controller: true}
spec:
  nodeName: node-0000
  containers:
  - name: app
    image: registry.example.com/shop/template:v1.42.7
    args: [--listen=:8080, --config=/etc/app/config.yaml]
    env:
    - {name: LOG_LEVEL, value: info}
    - {name: DATABASE_URL, value: "postgres://orders.db.svc.cluster.local:5432/orders"}
    ports:
    - {name: http, containerPort: 8080}
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 256Mi}
    readinessProbe:
      httpGet: {path: /healthz, port: http}
    volumeMounts:
    - {name: config, mountPath: /etc/app}
  volumes:
  - name: config
    configMap: {name: app-config}
status:
  phase: Running
  hostIP: 10.128.0.17
  podIP: 10.244.3.21
  startTime: "2026-01-05T09:00:00Z"
  conditions:
  - {type: Initialized, status: "True", lastTransitionTime: "2026-01-05T09:00:00Z"}
  - {type: Ready, status: "True", lastTransitionTime: "2026-01-05T09:00:07Z"}
  - {type: ContainersReady, status: "True", lastTransitionTime: "2026-01-05T09:00:07Z"}
  - {type: PodScheduled, status: "True", lastTransitionTime: "2026-01-05T09:00:00Z"}
  containerStatuses:
  - name: app
    ready: true
    restartCount: 0
    image: registry.example.com/shop/template:v1.42.7
    imageID: registry.example.com/shop/template@sha256:9c1185a5c5e9fc54612808977ee8f548b2258d31a7b0c4d2e6f8a1b3c5d7e9f0
    containerID: containerd://5d41402abc4b2a76b9719d911017c592e3b0c44298fc1c149afbf4c8996fb924
    state:
      running: {startedAt: "2026-01-05T09:00:03Z"}
