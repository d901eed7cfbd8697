{{- range $component := list "controller" "agent" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: osupgrade-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: osupgrade-{{ $component }}
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: osupgrade-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: osupgrade-{{ $component }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-agent
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  - {apiGroups: [osupgrade.dev], resources: [osupgradeprogresses], verbs: [get, list, watch]}
  # The admission policy narrows this to the OSUpgradeProgresses of the agent's own node.
  - {apiGroups: [osupgrade.dev], resources: [osupgradeprogresses/status], verbs: [update]}
  # The policy narrows these writes to the agent's own OSNode, and refuses every delete. That verb is
  # here because the admission plugin OwnerReferencesPermissionEnforcement asks for it when the agent
  # hands its OSNode to a Node that was registered anew.
  - {apiGroups: [osupgrade.dev], resources: [osnodes], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [osupgrade.dev], resources: [osnodes/status], verbs: [update]}
  - {apiGroups: [osupgrade.dev], resources: [osupgrades], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-controller
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  - {apiGroups: [osupgrade.dev], resources: [osupgrades], verbs: [get, list, watch, patch]}
  - {apiGroups: [osupgrade.dev], resources: [osupgrades/status], verbs: [patch]}
  # With the admission plugin OwnerReferencesPermissionEnforcement, setting blockOwnerDeletion needs this.
  - {apiGroups: [osupgrade.dev], resources: [osupgrades/finalizers], verbs: [update]}
  - apiGroups: [osupgrade.dev]
    resources: [osupgradeprogresses]
    verbs: [get, list, watch, create, patch, delete]
  - {apiGroups: [osupgrade.dev], resources: [osnodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  # To see that a drained node's volumes are detached, and whether a missing pod is still wanted.
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: osupgrade-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  # Catalogs, their credentials, the webhook's URL, and the ConfigMap of disruption locks.
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [osupgrade-claims], verbs: [update]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [osupgrade-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [osupgrade-image-urls, osupgrade-catalogs]
    verbs: [patch]
  # RBAC cannot limit a create by name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: osupgrade-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [osupgrade-image-urls], verbs: [get]}
{{- range $component := list "controller" "agent" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: osupgrade-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: osupgrade-{{ $component }}}
subjects:
  - {kind: ServiceAccount, name: osupgrade-{{ $component }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# The controller keeps here the image URLs that have a password or a query, for the agents to read.
# The chart creates it, because the right to create Secrets would let the controller mint tokens.
apiVersion: v1
kind: Secret
metadata:
  name: osupgrade-image-urls
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
type: Opaque
---
# The controller keeps here the copies of catalogs for maxStale. The agents cannot read it.
apiVersion: v1
kind: Secret
metadata:
  name: osupgrade-catalogs
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
type: Opaque
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-view
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  - apiGroups: [osupgrade.dev]
    resources: [osupgrades, osupgradeprogresses, osnodes]
    verbs: [get, list, watch]
---
# For `kubectl osupgrade plan`. It is apart from osupgrade-view because a pod shows its environment.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-plan
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  - apiGroups: [osupgrade.dev]
    resources: [osupgrades, osupgradeprogresses, osnodes]
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
---
# What `plan` needs besides for a catalog in a ConfigMap. A ClusterRole would open every namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: osupgrade-plan
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
---
# Not aggregated into "edit" or "admin": whoever writes an OSUpgrade can replace every node's OS.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: osupgrade-edit
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
rules:
  - apiGroups: [osupgrade.dev]
    resources: [osupgrades]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [osupgrade.dev], resources: [osupgradeprogresses], verbs: [get, list, watch, delete]}
  - {apiGroups: [osupgrade.dev], resources: [osnodes], verbs: [get, list, watch]}
  # So that `kubectl osupgrade start` can say which nodes change hands.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
