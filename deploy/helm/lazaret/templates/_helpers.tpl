{{- define "lazaret.name" -}}
{{ ternary .Release.Name (print .Release.Name "-lazaret") (contains "lazaret" .Release.Name) | trunc 36 | trimSuffix "-" }}
{{- end }}

{{- define "lazaret.labels" -}}
app.kubernetes.io/name: lazaret
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lazaret.coordinatorLabels" -}}
{{ include "lazaret.labels" . }}
app.kubernetes.io/component: coordinator
{{- end }}

{{/* Helm's toToml would write 4096 as 4096.0. JSON's strings, numbers and lists are TOML's too. */}}
{{- define "lazaret.toml" -}}
{{- range $key, $value := . }}
{{- if kindIs "map" $value }}
{{- range $inner, $it := $value }}
{{ $key }}.{{ toJson $inner }} = {{ toJson $it }}
{{- end }}
{{- else }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The lines of a pod that coordinators and nodes share. */}}
{{- define "lazaret.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{- define "lazaret.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "lazaret.container" -}}
{{ include "lazaret.image" . }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}
