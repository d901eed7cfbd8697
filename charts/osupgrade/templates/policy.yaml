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
    - name: isOSNode
      expression: request.resource.resource == 'osnodes'
    - name: isStatus
      expression: request.?subResource.orValue('') == 'status'
  validations:
    - expression: >-
        variables.isOSNode ? request.operation != 'DELETE' :
        request.resource.resource == 'osupgradeprogresses' && variables.isStatus
      message: an agent may write only its OSNode and the status of an OSUpgradeProgress, and may delete nothing
      reason: Forbidden
    - expression: variables.node != ''
      message: an agent needs a token that is bound to a pod or a node
      reason: Forbidden
    - expression: >-
        variables.isOSNode ? object != null && object.metadata.name == variables.node :
        oldObject != null && oldObject.spec.?nodeName.orValue('') == variables.node
      messageExpression: "'the agent of node ' + variables.node + ' may not report for another node'"
      reason: Forbidden
    # Another owner, or a finalizer, would let an OSNode outlive its Node.
    - expression: >-
        !variables.isOSNode || variables.isStatus || object == null ||
        object.metadata.?ownerReferences.orValue([]).map(owner, owner.kind + '/' + owner.name) == ['Node/' + variables.node] &&
        object.metadata.?finalizers.orValue([]).all(name, oldObject != null && name in oldObject.metadata.?finalizers.orValue([]))
      message: an OSNode must be owned by its Node alone, and an agent may add no finalizer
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
---
# A blank selector, as a template leaves it when a variable is unset, reads as none and so as all
# nodes. The CRD's own rules can see neither a null field nor an annotation, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: osupgrade-selectors
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [osupgrade.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [osupgrades]
  variables:
    # The parts of the spec that can have a selector.
    - name: parts
      expression: "[dyn(object.spec), dyn(object.spec.drain)] + object.spec.rollout.?groups.orValue([])"
    # `kubectl apply` removes blank fields from what it sends, but keeps them in this annotation.
    - name: applied
      expression: object.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
    - name: appliedBefore
      expression: >-
        oldObject == null ? '' :
        oldObject.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
  validations:
    - expression: >-
        variables.parts.all(part, ['nodeSelector', 'skipPods', 'waitForPods'].all(name,
        !(name in part) || part[name] != null))
      message: a selector is blank; is a variable unset? Give it a label, or leave the selector out
    - expression: >-
        variables.applied == variables.appliedBefore || !variables.applied.matches(
        '"(nodeSelector|skipPods|waitForPods|matchLabels|matchExpressions)":null|"matchLabels":[{][^}]*":null')
      message: a selector, or a label in one, is blank; is a variable unset? Fill it in, or leave it out
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: osupgrade-selectors
  labels: {{- include "osupgrade.labels" . | nindent 4 }}
spec:
  policyName: osupgrade-selectors
  validationActions: [Deny]
