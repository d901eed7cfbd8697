{{/* What the pods of both daemons have. Each takes (dict "root" $ "component" NAME). */}}

{{- define "osupgrade.podMetadata" -}}
labels:
  {{- include "osupgrade.labels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .component }}
  {{- with (get .root.Values .component).podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
annotations:
  {{- /* A change of these files restarts the pods, so that it is in force once Helm is done. */}}
  checksum/files: {{ list .root.Values.caBundle (get .root.Values .component).config | toJson | sha256sum }}
  {{- range $name, $value := (get .root.Values .component).podAnnotations }}
  {{ $name | quote }}: {{ $value | quote }}
  {{- end }}
{{- end }}

{{- define "osupgrade.podSpec" -}}
{{- $own := get .root.Values .component -}}
serviceAccountName: osupgrade-{{ .component }}
enableServiceLinks: false
{{- range $field := list "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
{{- with get $own $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "osupgrade.container" -}}
{{- $values := .root.Values -}}
{{- $own := get $values .component -}}
{{- $image := printf "%s/osupgrade-%s:%s" (trimSuffix "/" $values.image.registry) .component ($values.image.tag | default .root.Chart.AppVersion) -}}
{{- with dig "digest" .component "" $values.image }}{{ $image = print $image "@" . }}{{ end -}}
name: {{ .component }}
image: {{ $image | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: NODE_NAME
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
  - {name: RUST_LOG, value: {{ $values.logLevel | quote }}}
  {{- with $values.proxy.http }}
  - {name: HTTP_PROXY, value: {{ . | quote }}}
  {{- end }}
  {{- with $values.proxy.https }}
  - {name: HTTPS_PROXY, value: {{ . | quote }}}
  {{- end }}
  {{- if or $values.proxy.http $values.proxy.https }}
  - name: NO_PROXY
    value: {{ concat (list "$(KUBERNETES_SERVICE_HOST)" ".svc" ".cluster.local") $values.proxy.noProxy | join "," | quote }}
  {{- end }}
  {{- if $values.caBundle }}
  - {name: SSL_CERT_FILE, value: /etc/ssl/osupgrade/ca.pem}
  {{- end }}
  {{- with $own.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  - {name: metrics, containerPort: {{ $own.port }}}
  {{- if dig "peers" "enabled" false $own }}
  {{- /* Peers come to the Node's address, with or without hostNetwork. */}}
  {{- $port := default 9848 $own.peers.port }}
  - {name: peers, containerPort: {{ $port }}, hostPort: {{ $port }}}
  {{- end }}
livenessProbe:
  {{- include "osupgrade.probe" (dict "root" .root "component" .component "path" "/healthz") | nindent 2 }}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  {{- include "osupgrade.probe" (dict "root" .root "component" .component "path" "/readyz") | nindent 2 }}
  periodSeconds: 5
  timeoutSeconds: 5
resources: {{- toYaml $own.resources | nindent 2 }}
{{- end }}

{{/*
The host part of --listen; empty means every interface. The agent's metrics tell the node's OS
version to whoever asks, so it stays on loopback unless something is meant to scrape it.
*/}}
{{- define "osupgrade.listenHost" -}}
{{- $isScraped := or .root.Values.monitoring.podMonitors.enabled .root.Values.agent.exposeMetrics -}}
{{- if and (eq .component "agent") (not $isScraped) }}127.0.0.1{{ end -}}
{{- end }}

{{/* Takes "path" too. The kubelet can reach the host's loopback, but not that of a pod. */}}
{{- define "osupgrade.probe" -}}
{{- $host := include "osupgrade.listenHost" . -}}
{{- if not $host -}}
httpGet: {path: {{ .path }}, port: metrics}
{{- else if .root.Values.agent.hostNetwork -}}
httpGet: {host: {{ $host }}, path: {{ .path }}, port: metrics}
{{- else -}}
exec: {command: [/usr/bin/osupgrade-agent, probe, "{{ $host }}:{{ .root.Values.agent.port }}", {{ .path }}]}
{{- end -}}
{{- end }}

{{- define "osupgrade.args" -}}
- --namespace={{ .root.Release.Namespace }}
- --listen={{ include "osupgrade.listenHost" . }}:{{ (get .root.Values .component).port }}
- --log-format={{ .root.Values.logFormat }}
{{- range (get .root.Values .component).extraArgs }}
- {{ . | quote }}
{{- end }}
{{- end }}

{{- define "osupgrade.volumeMounts" -}}
{{- if .root.Values.caBundle }}
- {name: ca, mountPath: /etc/ssl/osupgrade, readOnly: true}
{{- end }}
{{- with (get .root.Values .component).extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "osupgrade.volumes" -}}
{{- if .root.Values.caBundle }}
- {name: ca, configMap: {name: osupgrade-ca}}
{{- end }}
{{- with (get .root.Values .component).extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
