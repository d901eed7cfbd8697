{{- $pod := dict "root" . "component" "controller" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: osupgrade-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "osupgrade.selector" "controller" | nindent 6 }}
  template:
    metadata: {{- include "osupgrade.podMetadata" $pod | nindent 6 }}
    spec:
      {{- include "osupgrade.podSpec" $pod | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "osupgrade.selector" "controller" | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - {{- include "osupgrade.container" $pod | nindent 10 }}
          args:
            {{- include "osupgrade.args" $pod | nindent 12 }}
            {{- with .Values.controller.webhookSecret }}
            - --webhook-secret={{ . }}
            {{- end }}
            {{- with .Values.controller.prometheusUrl }}
            {{- if contains "@" . }}
            {{- fail "controller.prometheusUrl has a user or a password, which anyone who may read the Deployment would see; put them into a Secret under the keys username and password, and name it in controller.prometheusSecret" }}
            {{- end }}
            - {{ print "--prometheus-url=" . | quote }}
            {{- with $.Values.controller.prometheusSecret }}
            - {{ print "--prometheus-secret=" . | quote }}
            {{- end }}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with include "osupgrade.volumeMounts" $pod | trim }}
          volumeMounts: {{- nindent 12 . }}
          {{- end }}
      {{- with include "osupgrade.volumes" $pod | trim }}
      volumes: {{- nindent 8 . }}
      {{- end }}
