# Generated from crates/api by `cargo xtask crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: osupgradeprogresses.osupgrade.dev
spec:
  group: osupgrade.dev
  names:
    kind: OSUpgradeProgress
    plural: osupgradeprogresses
    shortNames:
    - osup
    singular: osupgradeprogress
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.currentVersion
      name: Current
      type: string
    - jsonPath: .status.observedTargetVersion
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          OSUpgradeProgress is one node's part in an OSUpgrade. The controller writes its
          spec, and the agent on the node its status.
        properties:
          spec:
            description: >-
              What one node should install, and how far it may go. The controller writes it;
              so can you, to upgrade one node with no drain and no budget.
            properties:
              abort:
                description: A failure that the controller saw. The agent stops and reports it.
                properties:
                  message:
                    default: ""
                    description: The cause in full.
                    type: string
                  reason:
                    description: The cause in one word, such as DrainTimeout.
                    maxLength: 128
                    pattern: ^[A-Za-z][A-Za-z0-9]*$
                    type: string
                required:
                - reason
                type: object
              allowDowngrade:
                default: false
                description: Go on even if the node runs a later version than the target.
                type: boolean
              holdAt:
                description: "Where the agent stops and waits: before the Download, or before the Reboot. If absent, it goes all the way."
                enum:
                - Download
                - Reboot
                type: string
              image:
                description: >-
                  The image of that version. If absent, it is looked up in the OSUpgrade's inline
                  catalog.
                properties:
                  checksum:
                    description: "The SHA-256 of the file as downloaded: \"sha256:\" and 64 hex digits. With parts, it is that of the release's manifest."
                    maxLength: 71
                    pattern: ^([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}$
                    type: string
                  index:
                    description: With an index, the agent downloads only what neither slot holds.
                    properties:
                      checksum:
                        description: "The SHA-256 of the index: \"sha256:\" and 64 hex digits."
                        maxLength: 71
                        pattern: ^([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}$
                        type: string
                      signature:
                        description: >-
                          An ECDSA or RSA signature over the index's SHA-256, in base64. It vouches for
                          the image too.
                        type: string
                      url:
                        description: "Where the index is: an http, https, oci or file URL."
                        minLength: 1
                        type: string
                      urlKey:
                        description: >-
                          If set, url is shown without its password and query. The whole URL is under
                          this key of the Secret osupgrade-image-urls, in the operator's namespace.
                        maxLength: 253
                        type: string
                    required:
                    - checksum
                    - url
                    type: object
                  parts:
                    description: >-
                      The parts of a release that is more than a root image, in place of url, size
                      and index.
                    items:
                      description: The content of one partition of a slot, or of one file on a boot partition.
                      properties:
                        checksum:
                          description: "The SHA-256 of the file as downloaded: \"sha256:\" and 64 hex digits."
                          maxLength: 71
                          pattern: ^([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}$
                          type: string
                        index:
                          description: With an index, the agent downloads only what neither slot holds.
                          properties:
                            checksum:
                              description: "The SHA-256 of the index: \"sha256:\" and 64 hex digits."
                              maxLength: 71
                              pattern: ^([Ss][Hh][Aa]256:)?[0-9A-Fa-f]{64}$
                              type: string
                            signature:
                              description: >-
                                An ECDSA or RSA signature over the index's SHA-256, in base64. It vouches for
                                the image too.
                              type: string
                            url:
                              description: "Where the index is: an http, https, oci or file URL."
                              minLength: 1
                              type: string
                            urlKey:
                              description: >-
                                If set, url is shown without its password and query. The whole URL is under
                                this key of the Secret osupgrade-image-urls, in the operator's namespace.
                              maxLength: 253
                              type: string
                          required:
                          - checksum
                          - url
                          type: object
                        name:
                          description: Its name in the agent's slots, such as root, boot or uki.
                          maxLength: 32
                          minLength: 1
                          type: string
                        partLabel:
                          description: The label that its partition gets in the partition table.
                          maxLength: 36
                          type: string
                        partUUID:
                          description: The UUID that its partition gets in the partition table.
                          maxLength: 36
                          type: string
                        size:
                          description: Its size in bytes, once decompressed. A part that goes to a file needs it.
                          format: int64
                          minimum: 0.0
                          type: integer
                        url:
                          description: "Where its file is: an http, https, oci or file URL."
                          minLength: 1
                          type: string
                        urlKey:
                          description: >-
                            If set, url is shown without its password and query. The whole URL is under
                            this key of the Secret osupgrade-image-urls, in the operator's namespace.
                          maxLength: 253
                          type: string
                      required:
                      - checksum
                      - name
                      - url
                      type: object
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  requires:
                    description: Features that the agent must know to install this image.
                    items:
                      type: string
                    type: array
                  signature:
                    description: An ECDSA or RSA signature over that checksum, in base64.
                    type: string
                  size:
                    description: The image's size in bytes, once decompressed.
                    format: int64
                    minimum: 0.0
                    type: integer
                  url:
                    default: ""
                    description: "Where the image is: an http, https, oci or file URL. It is empty if there are parts."
                    type: string
                  urlKey:
                    description: >-
                      If set, url is shown without its password and query. The whole URL is under
                      this key of the Secret osupgrade-image-urls, in the operator's namespace.
                    maxLength: 253
                    type: string
                required:
                - checksum
                type: object
                x-kubernetes-validations:
                - message: give either url or parts
                  rule: (has(self.url) && self.url != '') != (has(self.parts) && size(self.parts) > 0)
              nodeName:
                description: The node to upgrade. It cannot be changed.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot be changed
                  rule: self == oldSelf
              nodeUID:
                description: The Node's UID. If set, a later Node of the same name ignores this object.
                maxLength: 64
                type: string
              peers:
                description: >-
                  The agents to ask for the image before its URL, in this order. Each is the
                  peerAddress of an OSNode, such as 10.0.0.7:9848.
                items:
                  maxLength: 64
                  type: string
                maxItems: 8
                type: array
              retryNonce:
                description: Change this to try again after a failure.
                maxLength: 128
                type: string
              sourceRef:
                description: The OSUpgrade that this is a part of.
                properties:
                  name:
                    default: ""
                    description: The OSUpgrade's name.
                    maxLength: 253
                    type: string
                type: object
              switchSlot:
                description: >-
                  If the idle slot holds targetVersion and is marked good in the bootloader, boot
                  it as it is. If not, image is installed; and without an image, the node is
                  rejected with NoWayBack.
                type: boolean
              targetVersion:
                description: The version to reach. If absent, the OSUpgrade's desiredVersion.
                maxLength: 128
                type: string
              verifyNonce:
                description: >-
                  Change this to have the agent read its staged slot back once more. The
                  controller does so when the node's turn comes, before it cordons the node.
                maxLength: 128
                type: string
            required:
            - nodeName
            - sourceRef
            type: object
            x-kubernetes-validations:
            - message: image needs targetVersion
              rule: "!has(self.image) || has(self.targetVersion) && self.targetVersion != ''"
            - message: switchSlot needs targetVersion
              rule: "!has(self.switchSlot) || !self.switchSlot || has(self.targetVersion) && self.targetVersion != ''"
          status:
            description: What the node's agent reports. Times are by the node's clock.
            properties:
              attempt:
                description: The reboot into the new slot, once it has begun.
                properties:
                  bootID:
                    description: The boot from which the node left.
                    type: string
                  id:
                    description: Names this attempt in the bootloader's variables.
                    type: string
                  slot:
                    description: "The slot on trial: a or b."
                    type: string
                  targetVersion:
                    description: The version that the slot must turn out to hold.
                    type: string
                required:
                - bootID
                - id
                - slot
                - targetVersion
                type: object
              bootID:
                description: The boot of the node on which the agent last reported.
                type: string
              bytesDone:
                description: How many bytes of the step in hand are done.
                format: int64
                minimum: 0.0
                type: integer
              bytesTotal:
                description: How many bytes the step in hand has, if that is known.
                format: int64
                minimum: 0.0
                type: integer
              completionTime:
                description: When it ended, well or not.
                format: date-time
                type: string
              conditions:
                description: Running, Completed, Failing, ReleaseAccepted and Upgradeable.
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
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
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
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              currentVersion:
                description: The version that the node runs.
                type: string
              message:
                description: Why it is in this phase, in full.
                type: string
              observedChecksum:
                description: The checksum of the image that this status is about.
                type: string
              observedGeneration:
                description: The generation of the spec that the agent last read.
                format: int64
                type: integer
              observedRetryNonce:
                description: The retryNonce that this status is about.
                type: string
              observedTargetVersion:
                description: The target that this status is about.
                type: string
              observedVerifyNonce:
                description: The last verifyNonce for which the staged slot was read back.
                type: string
              phase:
                description: >-
                  pending, downloading, writing, verifying, staged, rebooting; and at the end
                  completed, failed, or rejected (nothing was touched).
                enum:
                - pending
                - downloading
                - writing
                - verifying
                - staged
                - rebooting
                - completed
                - failed
                - rejected
                type: string
              progress:
                description: "How much of the step in hand is done, for people: 45%."
                type: string
              reason:
                description: Why it is in this phase, in one word.
                type: string
              staged:
                description: What was written to the idle slot and verified.
                properties:
                  digest:
                    description: >-
                      The SHA-256 of the root image as it is in the slot, decompressed. It is empty
                      if the release has no part named root.
                    type: string
                  parts:
                    description: The same for each part other than root.
                    items:
                      description: A part of a release in the idle slot.
                      properties:
                        digest:
                          description: The SHA-256 of the part as it is in the slot, decompressed.
                          type: string
                        name:
                          description: The part's name.
                          type: string
                        size:
                          description: How many bytes it has.
                          format: int64
                          minimum: 0.0
                          type: integer
                      required:
                      - digest
                      - name
                      - size
                      type: object
                    maxItems: 16
                    type: array
                  size:
                    description: How many bytes of the slot the root image fills.
                    format: int64
                    minimum: 0.0
                    type: integer
                  slot:
                    description: "The slot: a or b."
                    type: string
                required:
                - digest
                - size
                - slot
                type: object
              startedTime:
                description: When work on this target and nonce began.
                format: date-time
                type: string
            type: object
        required:
        - spec
        title: OSUpgradeProgress
        type: object
        x-kubernetes-validations:
        - message: the spec cannot change while the node is rebooting; wait for completed or failed
          rule: oldSelf.?status.?phase.orValue('') != 'rebooting' || self.spec == oldSelf.spec
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
    subresources:
      status: {}
