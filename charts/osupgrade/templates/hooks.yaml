{{- range (.Values.hooks).namespaces }}
---
# Lets the controller run the CronJobs of this namespace as hooks.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: osupgrade-hooks
  namespace: {{ . | quote }}
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [cronjobs], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: osupgrade-hooks
  namespace: {{ . | quote }}
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: osupgrade-hooks}
subjects:
  - {kind: ServiceAccount, name: osupgrade-controller, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
