{{- $labels := include "osupgrade.labels" . | fromYaml }}
{{- if .Values.monitoring.podMonitors.enabled }}
{{- range $component := list "controller" "agent" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: osupgrade-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge dict $.Values.monitoring.podMonitors.labels $labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "osupgrade.selector" $component | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- if eq $component "agent" }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: osupgrade
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.monitoring.alerts.labels $labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: osupgrade-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge dict .Values.monitoring.dashboard.labels $labels | toYaml | nindent 4 }}
data:
  osupgrade.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
