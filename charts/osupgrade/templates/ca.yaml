{{- with .Values.caBundle -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: osupgrade-ca
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
data:
  ca.pem: {{ . | quote }}
{{- end }}
