{{- $pod := dict "root" . "component" "agent" -}}
{{- $config := set (deepCopy .Values.agent.config) "hostRoot" "/host" -}}
{{- if .Values.agent.credentialsSecret -}}
{{- $download := set (default dict $config.download) "credentialsFile" "/etc/osupgrade-credentials/.dockerconfigjson" -}}
{{- $config = set $config "download" $download -}}
{{- end -}}
{{- $peers := default dict .Values.agent.peers -}}
{{- if $peers.enabled -}}
{{- $own := dict "listen" (printf ":%d" (default 9848 $peers.port | int)) "tokenFile" "/etc/osupgrade-peers/token" -}}
{{- $download := default dict $config.download -}}
{{- $config = set $config "download" (set $download "peers" (merge $own (default dict $download.peers))) -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: osupgrade-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
data:
  agent.yaml: |
    {{- toYaml $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: osupgrade-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "osupgrade.selector" "agent" | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata: {{- include "osupgrade.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "osupgrade.podSpec" $pod | nindent 6 }}
      # An orderly reboot is a request to the host's init.
      hostPID: true
      {{- if .Values.agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - {{- include "osupgrade.container" $pod | nindent 10 }}
          args:
            - run
            - --node-name=$(NODE_NAME)
            - --config=/etc/osupgrade/agent.yaml
            {{- include "osupgrade.args" $pod | nindent 12 }}
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # Propagation shows it a /boot that the host mounts later.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: config, mountPath: /etc/osupgrade, readOnly: true}
            {{- if .Values.agent.credentialsSecret }}
            - {name: credentials, mountPath: /etc/osupgrade-credentials, readOnly: true}
            {{- end }}
            {{- if $peers.enabled }}
            - {name: peers, mountPath: /etc/osupgrade-peers, readOnly: true}
            {{- end }}
            {{- with include "osupgrade.volumeMounts" $pod | trim }}
            {{- nindent 12 . }}
            {{- end }}
      volumes:
        - {name: host, hostPath: {path: {{ .Values.agent.hostPath | quote }}, type: Directory}}
        - {name: config, configMap: {name: osupgrade-agent}}
        {{- with .Values.agent.credentialsSecret }}
        - {name: credentials, secret: {secretName: {{ . | quote }}, defaultMode: 256}}
        {{- end }}
        {{- if $peers.enabled }}
        - {name: peers, secret: {secretName: {{ $peers.tokenSecret | default "osupgrade-peers" | quote }}, defaultMode: 256}}
        {{- end }}
        {{- with include "osupgrade.volumes" $pod | trim }}
        {{- nindent 8 . }}
        {{- end }}
