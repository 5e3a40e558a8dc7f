apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: duckwatch-system
  name: controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: duckwatch
  template:
    metadata:
      labels:
        app.kubernetes.io/name: duckwatch
    spec:
      serviceAccountName: controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: duckwatch
      containers:
      - name: controller
        image: duckwatch-controller
        args: ["--health-address=:8080"]
        env:
        - name: SYSTEM_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        ports:
        - {name: health, containerPort: 8080}
        - {name: metrics, containerPort: 9090} # once config-observability turns Prometheus on
        livenessProbe:
          httpGet: {port: health, path: /health}
          failureThreshold: 6
        readinessProbe:
          httpGet: {port: health, path: /readiness}
          periodSeconds: 5
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 1Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
