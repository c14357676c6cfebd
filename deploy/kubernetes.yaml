apiVersion: apps/v1
kind: Deployment
metadata:
  name: descent-service
spec:
  selector:
    matchLabels: { app: descent-service }
  template:
    metadata:
      labels: { app: descent-service }
    spec:
      automountServiceAccountToken: false
      # Links to the Service would arrive as DESCENT_SERVICE_* variables, among the settings.
      enableServiceLinks: false
      # The pause below, and then up to 25 seconds for requests in flight.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: service
          # Build the Dockerfile, push it to your registry, and name it here.
          image: registry.example/descent-service:0.2.0
          ports:
            - { name: http, containerPort: 8000 }
          envFrom:
            - secretRef: { name: descent-service, optional: true }
          resources:
            # Above the peak that the largest requests reach, so that a full node does not evict a busy pod.
            requests: { cpu: "1", memory: 1280Mi }
            limits: { memory: 2Gi }
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive until every node has heard that this pod is leaving.
            preStop:
              exec: { command: [sleep, "5"] }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: { medium: Memory, sizeLimit: 32Mi }
---
apiVersion: v1
kind: Service
metadata:
  name: descent-service
spec:
  selector: { app: descent-service }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: descent-service
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: descent-service }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
