{{- $peers := default dict .Values.agent.peers -}}
{{- if and $peers.enabled (not $peers.tokenSecret) -}}
{{- /* An upgrade keeps the token, so that agents agree on it throughout. */ -}}
{{- $stored := lookup "v1" "Secret" .Release.Namespace "osupgrade-peers" | dig "data" "token" "" -}}
apiVersion: v1
kind: Secret
metadata:
  name: osupgrade-peers
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
data:
  token: {{ $stored | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
