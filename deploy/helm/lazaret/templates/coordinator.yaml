{{- $name := print (include "lazaret.name" .) "-coordinator" }}
{{- $it := .Values.coordinator }}
{{- if and (gt (int $it.replicas) 1) (not $it.settings.etcd) }}
{{- fail "several coordinators need a store to share: set coordinator.settings.etcd" }}
{{- end }}
{{- $settings := include "lazaret.toml" $it.settings }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "lazaret.coordinatorLabels" . | nindent 4 }}
data:
  lazaret.toml: |
    [coordinator]
    {{- $settings | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "lazaret.coordinatorLabels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $it.replicas }}
  # None is ready until it has a model, so none may wait for another.
  podManagementPolicy: Parallel
  # Time for all the nodes to come back to a new one, before the next is stopped.
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "lazaret.coordinatorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "lazaret.coordinatorLabels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ sha256sum $settings | quote }}
    spec:
      {{- include "lazaret.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $it.stopGraceSeconds 30 }}
      nodeSelector: {{ toJson $it.nodeSelector }}
      tolerations: {{ toJson $it.tolerations }}
      securityContext:
        fsGroup: 10001
        # Otherwise each start would open the store's private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "lazaret.coordinatorLabels" . | nindent 14 }}
      containers:
        - name: coordinator
          {{- include "lazaret.container" . | nindent 10 }}
          args:
            - coordinator
            - --config=/etc/lazaret/lazaret.toml
            - --listen=0.0.0.0:8080
            - --stop-grace={{ int $it.stopGraceSeconds }}
            - --advertise=http://$(POD).{{ $name }}:8080
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            # As a variable, it also serves the commands of `kubectl exec`.
            - { name: LAZARET_ADMIN_KEY_FILE, value: /run/secrets/lazaret/key }
            {{- range $it.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /ready, port: http }
            # One node makes it ready, and the rest need a moment more to join.
            initialDelaySeconds: 5
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # It stops listening at SIGTERM, so the Service must have let go of it by then.
            preStop: { exec: { command: [sleep, "10"] } }
          resources: {{ toJson $it.resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/lazaret }
            - { name: settings, mountPath: /etc/lazaret }
            - { name: secret, mountPath: /run/secrets/lazaret }
            {{- range $it.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: settings, configMap: { name: {{ $name }} } }
        - { name: secret, secret: { secretName: {{ quote .Values.secrets.admin }} } }
        {{- range $it.volumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $it.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: { requests: { storage: {{ quote $it.storage.size }} } }
{{- if gt (int $it.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "lazaret.coordinatorLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lazaret.coordinatorLabels" . | nindent 6 }}
{{- end }}
