{{/* Names are fixed, whatever the release is called: a cluster has one osupgrade. */}}

{{- define "osupgrade.labels" -}}
app.kubernetes.io/name: osupgrade
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the component. The controller knows its own pods by these two labels. */}}
{{- define "osupgrade.selector" -}}
app.kubernetes.io/name: osupgrade
app.kubernetes.io/component: {{ . }}
{{- end }}
