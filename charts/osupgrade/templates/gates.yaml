{{- with (.Values.gates).readRules }}
# What gates on objects may read, besides what the controller reads anyway.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-gates
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
rules:
  {{- range . }}
  {{- $isCore := or (has "" .apiGroups) (has "*" .apiGroups) }}
  {{- if and $isCore (or (has "secrets" .resources) (has "*" .resources)) }}
  {{- fail "gates.readRules would let the controller read every Secret, and no gate may read one; name the other resources" }}
  {{- end }}
  - {{ merge (deepCopy .) (dict "verbs" (list "get" "list")) | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: osupgrade-gates
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: osupgrade-gates}
subjects:
  - {kind: ServiceAccount, name: osupgrade-controller, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
