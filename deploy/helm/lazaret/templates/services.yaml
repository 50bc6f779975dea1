# For clients: the coordinators that have a model to serve.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lazaret.name" . }}
  labels: {{- include "lazaret.coordinatorLabels" . | nindent 4 }}
spec:
  type: {{ .Values.coordinator.service.type }}
  selector: {{- include "lazaret.coordinatorLabels" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.coordinator.service.port }}, targetPort: http }
---
# For nodes: each coordinator by its own name, ready or not, since it is they that make it ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lazaret.name" . }}-coordinator
  labels: {{- include "lazaret.coordinatorLabels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "lazaret.coordinatorLabels" . | nindent 4 }}
  ports:
    - { name: http, port: 8080 }
