# Generated from crates/api by `cargo xtask crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: osnodes.osupgrade.dev
spec:
  group: osupgrade.dev
  names:
    kind: OSNode
    plural: osnodes
    shortNames:
    - osn
    singular: osnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.slot
      name: Slot
      type: string
    - jsonPath: .status.idleSlot.version
      name: Idle
      type: string
    - jsonPath: .status.idleSlot.state
      name: Idle-State
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Upgradeable")].status
      name: Upgradeable
      type: string
    - jsonPath: .status.conditions[?(@.type=="Upgradeable")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          OSNode says what one node runs and what its idle slot holds. It has the name of
          its Node, which owns it. The agent on the node creates it and writes its status.
        properties:
          spec:
            description: An OSNode has nothing to set.
            type: object
          status:
            description: What the node's agent reports. Times are by the node's clock.
            properties:
              agentVersion:
                description: The version of the agent.
                maxLength: 128
                type: string
              bootloader:
                description: The kind of bootloader that the agent is configured for.
                maxLength: 128
                type: string
              conditions:
                description: "Upgradeable: whether the node can be upgraded, and if not, why."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      maxLength: 1024
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 1024
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      maxLength: 1024
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      maxLength: 1024
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 1024
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              history:
                description: The node's last attempts to reach another version, newest first.
                items:
                  description: One attempt of a node to reach another version.
                  properties:
                    completionTime:
                      description: When it ended.
                      format: date-time
                      maxLength: 1024
                      type: string
                    from:
                      description: The version that the node ran before. It is absent if that is not known.
                      maxLength: 128
                      type: string
                    outcome:
                      description: Completed or Failed.
                      enum:
                      - Completed
                      - Failed
                      type: string
                    reason:
                      description: Why it ended so, in one word.
                      maxLength: 128
                      type: string
                    startedTime:
                      description: When it began.
                      format: date-time
                      maxLength: 1024
                      type: string
                    to:
                      description: The version that it was to reach.
                      maxLength: 128
                      type: string
                    upgrade:
                      description: The name of the OSUpgrade that asked for it.
                      maxLength: 253
                      type: string
                  required:
                  - outcome
                  type: object
                maxItems: 10
                type: array
              idleSlot:
                description: >-
                  What the other slot holds. It is absent if the slots or the bootloader cannot
                  be read.
                properties:
                  state:
                    description: "Bootable: the bootloader has it marked good, so the node can go back to it. Staged: an upgrade has taken the slot for this version, which has not been booted yet. Disabled: it is empty, half written, or failed its trial."
                    enum:
                    - Bootable
                    - Staged
                    - Disabled
                    type: string
                  version:
                    description: The version in it. It is absent if that is not known.
                    maxLength: 128
                    type: string
                required:
                - state
                type: object
              peerAddress:
                description: >-
                  The IP address and port at which the agent serves images to its peers, if it
                  does.
                maxLength: 128
                type: string
              slot:
                description: "The slot that runs: a or b. It is absent if the agent cannot tell."
                maxLength: 128
                type: string
              version:
                description: The version that the node runs. It is absent if os-release does not say.
                maxLength: 128
                type: string
            type: object
        required:
        - spec
        title: OSNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
