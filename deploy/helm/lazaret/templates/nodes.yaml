{{- $coordinator := print (include "lazaret.name" .) "-coordinator" }}
{{- range $pool, $own := .Values.pools | default (dict "all" dict) }}
{{- $it := mergeOverwrite (deepCopy $.Values.node) ($own | default dict) }}
{{- $name := print (include "lazaret.name" $) "-node-" $pool }}
{{- $settings := include "lazaret.toml" $it.settings }}
{{- $labels := print (include "lazaret.labels" $) "\napp.kubernetes.io/component: node\nlazaret/pool: " (quote $pool) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
data:
  lazaret.toml: |
    [node]
    {{- $settings | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  # One machine at a time, and the next only once this one has its models again.
  updateStrategy:
    rollingUpdate: { maxUnavailable: 1 }
  minReadySeconds: 10
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/settings: {{ sha256sum $settings | quote }}
    spec:
      {{- include "lazaret.pod" $ | nindent 6 }}
      # At SIGTERM it leaves the fleet. What it has not finished in 10 s goes on at another node.
      terminationGracePeriodSeconds: 30
      nodeSelector: {{ toJson $it.nodeSelector }}
      tolerations: {{ toJson $it.tolerations }}
      {{- with $it.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      securityContext:
        supplementalGroups: {{ toJson $it.supplementalGroups }}
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # The kubelet makes a hostPath for root, whatever fsGroup says.
        - name: own-data
          {{- include "lazaret.image" $ | nindent 10 }}
          command: [chown, "10001:10001", /var/lib/lazaret]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [CHOWN] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/lazaret }
      containers:
        - name: node
          {{- include "lazaret.container" $ | nindent 10 }}
          args:
            - node
            - --config=/etc/lazaret/lazaret.toml
            - --name=$(MACHINE)
            - --listen=0.0.0.0:8081
            - --probe-listen=0.0.0.0:8082
          env:
            - name: MACHINE
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            # As variables, these also serve `kubectl exec POD -- lazaret doctor`. The first
            # coordinator to answer names the rest, so adding a third restarts no node.
            - name: LAZARET_JOIN
              value: {{ $coordinator }}-0.{{ $coordinator }}:8080{{ if gt (int $.Values.coordinator.replicas) 1 }},{{ $coordinator }}-1.{{ $coordinator }}:8080{{ end }}
            - { name: LAZARET_TOKEN_FILE, value: /run/secrets/lazaret/token }
            {{- range $it.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: fleet, containerPort: 8081 }
            - { name: probes, containerPort: 8082 }
          livenessProbe:
            httpGet: { path: /health, port: probes }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /ready, port: probes }
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson $it.resources }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/lazaret }
            - { name: settings, mountPath: /etc/lazaret }
            - { name: secret, mountPath: /run/secrets/lazaret }
            - { name: tmp, mountPath: /tmp }
            {{- range $it.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: data, hostPath: { path: {{ quote $it.hostPath }}, type: DirectoryOrCreate } }
        - { name: settings, configMap: { name: {{ $name }} } }
        - { name: secret, secret: { secretName: {{ quote $.Values.secrets.join }} } }
        - { name: tmp, emptyDir: {} }
        {{- range $it.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
