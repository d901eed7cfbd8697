# Every agent runs as one account. The API server tells them apart by the node in their token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: osupgrade-agent
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [osupgrade.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: ["*/*"]
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:osupgrade-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
  validations:
    - expression: request.resource.resource == 'osupgradeprogresses' && request.?subResource.orValue('') == 'status'
      message: an agent may write only the status of an OSUpgradeProgress
      reason: Forbidden
    - expression: variables.node != ''
      message: an agent needs a token that is bound to a pod or a node
      reason: Forbidden
    - expression: oldObject != null && oldObject.spec.?nodeName.orValue('') == variables.node
      messageExpression: "'the agent of node ' + variables.node + ' may not report for another node'"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: osupgrade-agent
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
spec:
  policyName: osupgrade-agent
  validationActions: [Deny]
