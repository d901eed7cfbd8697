# Generated from crates/api by `cargo xtask crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: osupgrades.osupgrade.dev
spec:
  group: osupgrade.dev
  names:
    kind: OSUpgrade
    plural: osupgrades
    shortNames:
    - osu
    singular: osupgrade
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version.desired
      name: Version
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.summary
      name: Done
      type: string
    - jsonPath: .status.nodes.failed
      name: Failed
      type: integer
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
          OSUpgrade keeps the selected nodes on one version of their operating system.
          Each node writes the image to its idle slot while it still serves; then, a few at a
          time, nodes are drained and rebooted into it. A node that does not come up
          healthy falls back.
        properties:
          spec:
            description: >-
              Which version the nodes should run, where its images are, and how carefully to
              get there.
            properties:
              acceptRisks:
                description: >-
                  Names of the catalog's risks that you accept. An image with another risk that
                  applies to a selected node is held.
                items:
                  type: string
                maxItems: 256
                type: array
              allowDowngradeFromBlocked:
                description: >-
                  Let nodes that run a version which the catalog blocks go back to the target. A
                  publisher can then recall a release, by blocking it and moving the channel back.
                type: boolean
              allowDowngradeTo:
                description: >-
                  The one version that nodes may go back to. Without it, a node that runs a later
                  version than the target is skipped.
                maxLength: 128
                type: string
              approvals:
                additionalProperties:
                  type: string
                description: "For each group with requireApproval: its name, and the version approved for it."
                type: object
              catalog:
                description: Where to find the list of images, with their URLs and checksums.
                properties:
                  configMapRef:
                    description: A ConfigMap in the operator's namespace that holds the catalog.
                    properties:
                      key:
                        default: catalog.yaml
                        description: The key that holds the catalog.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The ConfigMap's name.
                        maxLength: 253
                        pattern: ^([a-z0-9][a-z0-9.-]*)?$
                        type: string
                    required:
                    - name
                    type: object
                  inline:
                    description: "The catalog itself, as YAML or JSON text: under \"images\", a list of version, url and checksum (the SHA-256 of the file as downloaded)."
                    type: string
                  insecure:
                    default: false
                    description: >-
                      Allow a plain http url. Anyone on the network path can then choose the nodes'
                      operating system, unless the agents have trustedKeys.
                    type: boolean
                  maxStale:
                    default: 0s
                    description: >-
                      While url is down, the last catalog that it served is used until it is this
                      old. A version that is blocked meanwhile may still be installed. With 0s, nothing
                      starts until url is back.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  refreshInterval:
                    default: 10m
                    description: >-
                      How often a catalog at a url is read again. A ConfigMap is read at least every
                      10 seconds, and so is a url while nodes are being taken out of service.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  secretRef:
                    description: "A Secret in the operator's namespace with credentials for url: the key \"token\", or the keys \"username\" and \"password\". Its annotation osupgrade.dev/hosts must list the url's host."
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        pattern: ^[a-z0-9][a-z0-9.-]*$
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: The https URL of the catalog. Plain http needs insecure, except on loopback.
                    maxLength: 4096
                    pattern: ^([Hh][Tt][Tt][Pp][Ss]?://.+)?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of inline, configMapRef and url
                  rule: "[has(self.inline) && self.inline != '', has(self.configMapRef) && self.configMapRef.name != '', has(self.url) && self.url != ''].exists_one(set, set)"
                - message: secretRef goes with url
                  rule: "!has(self.secretRef) || has(self.url) && self.url != ''"
                - message: refreshInterval must be at least 1s
                  rule: duration(self.refreshInterval) >= duration('1s')
                - message: "over plain http, anyone on the network path can choose the nodes' OS: use an https url, or set insecure: true"
                  optionalOldSelf: true
                  rule: "!has(self.url) || !self.url.matches('^(?i)http:') || self.insecure || self.url.matches(r'^(?i)http://([^/?#@\\\\]*@)?(localhost|127(\\.[0-9]+){3}|\\[::1\\])(:[0-9]+)?([/?#]|$)') || oldSelf.hasValue() && !oldSelf.value().insecure && has(oldSelf.value().url) && oldSelf.value().url == self.url"
              channel:
                description: "Follow this channel of the catalog: when the channel moves, so do the nodes. Set this or desiredVersion."
                maxLength: 128
                type: string
              desiredVersion:
                description: >-
                  The version that the nodes should run, as the catalog and the image's
                  os-release name it. Quote one that looks like a number. Set this or channel.
                maxLength: 128
                type: string
              drain:
                default:
                  deleteEmptyDirData: false
                  enabled: true
                  evictUnownedPods: false
                  loadBalancerDelay: 0s
                  onTimeout: Fail
                  skipWaitForDeleteTimeout: 0s
                  timeout: 15m
                description: How pods are moved off a node before it reboots.
                properties:
                  deleteEmptyDirData:
                    default: false
                    description: >-
                      Evict pods that have an emptyDir volume on disk, whose data is then lost. If
                      false, a node with such a pod waits. The pods of a ReplicaSet go either way.
                    type: boolean
                  enabled:
                    default: true
                    description: >-
                      Evict pods before the reboot, honouring their PodDisruptionBudgets. DaemonSet,
                      static and finished pods stay. If false, the node is only cordoned.
                    type: boolean
                  evictUnownedPods:
                    default: false
                    description: >-
                      Evict pods that have no controller, which nothing creates again. If false, a
                      node with such a pod waits. This is kubectl drain's --force.
                    type: boolean
                  loadBalancerDelay:
                    default: 0s
                    description: >-
                      How long to wait between taking a node out of external load balancers and the
                      first eviction.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  onTimeout:
                    default: Fail
                    description: "What happens at the timeout. Fail: uncordon the node and count a failure. Reboot: go on, with the pods that are left. Wait: keep trying."
                    enum:
                    - Fail
                    - Reboot
                    - Wait
                    type: string
                  skipPods:
                    description: >-
                      Pods that are neither evicted nor waited for, as a label selector. Absent
                      selects none.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                              x-kubernetes-validations:
                              - message: no label can have this key; a key looks like site or example.com/site
                                rule: "!format.qualifiedName().validate(self).hasValue()"
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values, for In and NotIn.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                          - message: >-
                              NotIn with an empty value would match nearly everything; is a variable unset?
                              For nodes without a label, use DoesNotExist
                            rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                        maxItems: 64
                        nullable: true
                        type: array
                        x-kubernetes-validations:
                        - message: >-
                            an empty matchExpressions would match everything; give it a requirement, or
                            leave it out
                          rule: self.size() > 0
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          nullable: true
                          pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must all be present, with these values.
                        maxProperties: 64
                        nullable: true
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            an empty matchLabels would match everything; is a variable unset? Give it a
                            label, or leave it out
                          rule: self.size() > 0
                        - message: >-
                            a label in matchLabels has a blank value; is a variable unset? For a label
                            whose value is empty, write ''
                          rule: self.all(key, type(self[key]) == string)
                        - message: >-
                            matchLabels has a key that no label can have; a key looks like site or
                            example.com/site
                          rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                      rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                    - message: >-
                        an empty selector would match everything; is a variable unset? Give it a label,
                        or leave the selector out
                      rule: dyn(self).size() > 0
                  skipPodsAnyOf:
                    description: >-
                      Several selectors, for pods that no single one describes. A pod that matches
                      any of them is treated as one in skipPods.
                    items:
                      description: A label selector. It needs at least one label or requirement.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                                x-kubernetes-validations:
                                - message: no label can have this key; a key looks like site or example.com/site
                                  rule: "!format.qualifiedName().validate(self).hasValue()"
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values, for In and NotIn.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 1000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                            - message: >-
                                NotIn with an empty value would match nearly everything; is a variable unset?
                                For nodes without a label, use DoesNotExist
                              rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                          maxItems: 64
                          nullable: true
                          type: array
                          x-kubernetes-validations:
                          - message: >-
                              an empty matchExpressions would match everything; give it a requirement, or
                              leave it out
                            rule: self.size() > 0
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            nullable: true
                            pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that must all be present, with these values.
                          maxProperties: 64
                          nullable: true
                          type: object
                          x-kubernetes-validations:
                          - message: >-
                              an empty matchLabels would match everything; is a variable unset? Give it a
                              label, or leave it out
                            rule: self.size() > 0
                          - message: >-
                              a label in matchLabels has a blank value; is a variable unset? For a label
                              whose value is empty, write ''
                            rule: self.all(key, type(self[key]) == string)
                          - message: >-
                              matchLabels has a key that no label can have; a key looks like site or
                              example.com/site
                            rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                        rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                      - message: >-
                          an empty selector would match everything; is a variable unset? Give it a label,
                          or leave the selector out
                        rule: dyn(self).size() > 0
                    maxItems: 8
                    type: array
                  skipWaitForDeleteTimeout:
                    default: 0s
                    description: >-
                      Do not wait for a pod whose deletionTimestamp is longer ago than this, as when
                      a finalizer holds it. 0s waits for every pod. This is kubectl drain's
                      --skip-wait-for-delete-timeout.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  timeout:
                    default: 15m
                    description: How long pods have to leave, and their volumes to be detached.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  waitForPods:
                    description: >-
                      Pods that may finish before any pod is evicted, as a label selector. Absent
                      selects none. The timeout does not run meanwhile.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: The label's key.
                              maxLength: 317
                              minLength: 1
                              type: string
                              x-kubernetes-validations:
                              - message: no label can have this key; a key looks like site or example.com/site
                                rule: "!format.qualifiedName().validate(self).hasValue()"
                            operator:
                              description: In, NotIn, Exists or DoesNotExist.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values, for In and NotIn.
                              items:
                                maxLength: 63
                                pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                type: string
                              maxItems: 1000
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                          - message: >-
                              NotIn with an empty value would match nearly everything; is a variable unset?
                              For nodes without a label, use DoesNotExist
                            rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                        maxItems: 64
                        nullable: true
                        type: array
                        x-kubernetes-validations:
                        - message: >-
                            an empty matchExpressions would match everything; give it a requirement, or
                            leave it out
                          rule: self.size() > 0
                      matchLabels:
                        additionalProperties:
                          maxLength: 63
                          nullable: true
                          pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels that must all be present, with these values.
                        maxProperties: 64
                        nullable: true
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            an empty matchLabels would match everything; is a variable unset? Give it a
                            label, or leave it out
                          rule: self.size() > 0
                        - message: >-
                            a label in matchLabels has a blank value; is a variable unset? For a label
                            whose value is empty, write ''
                          rule: self.all(key, type(self[key]) == string)
                        - message: >-
                            matchLabels has a key that no label can have; a key looks like site or
                            example.com/site
                          rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                    type: object
                    x-kubernetes-map-type: atomic
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                      rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                    - message: >-
                        an empty selector would match everything; is a variable unset? Give it a label,
                        or leave the selector out
                      rule: dyn(self).size() > 0
                  waitForPodsAnyOf:
                    description: >-
                      Several selectors, for pods that no single one describes. A pod that matches
                      any of them is treated as one in waitForPods.
                    items:
                      description: A label selector. It needs at least one label or requirement.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                maxLength: 317
                                minLength: 1
                                type: string
                                x-kubernetes-validations:
                                - message: no label can have this key; a key looks like site or example.com/site
                                  rule: "!format.qualifiedName().validate(self).hasValue()"
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: The values, for In and NotIn.
                                items:
                                  maxLength: 63
                                  pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                  type: string
                                maxItems: 1000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: In and NotIn need values; Exists and DoesNotExist take none
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                            - message: >-
                                NotIn with an empty value would match nearly everything; is a variable unset?
                                For nodes without a label, use DoesNotExist
                              rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                          maxItems: 64
                          nullable: true
                          type: array
                          x-kubernetes-validations:
                          - message: >-
                              an empty matchExpressions would match everything; give it a requirement, or
                              leave it out
                            rule: self.size() > 0
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            nullable: true
                            pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                            type: string
                          description: Labels that must all be present, with these values.
                          maxProperties: 64
                          nullable: true
                          type: object
                          x-kubernetes-validations:
                          - message: >-
                              an empty matchLabels would match everything; is a variable unset? Give it a
                              label, or leave it out
                            rule: self.size() > 0
                          - message: >-
                              a label in matchLabels has a blank value; is a variable unset? For a label
                              whose value is empty, write ''
                            rule: self.all(key, type(self[key]) == string)
                          - message: >-
                              matchLabels has a key that no label can have; a key looks like site or
                              example.com/site
                            rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                        rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                      - message: >-
                          an empty selector would match everything; is a variable unset? Give it a label,
                          or leave the selector out
                        rule: dyn(self).size() > 0
                    maxItems: 8
                    type: array
                type: object
                x-kubernetes-validations:
                - message: "timeout must be at least 1s; to wait for ever, set onTimeout: Wait"
                  rule: duration(self.timeout) >= duration('1s')
              hooks:
                description: "Jobs that run for each node: before its drain, after its reboot and after its release."
                properties:
                  afterReboot:
                    description: >-
                      Once the node is Ready on the new system, before the uncordon. If one fails,
                      the node stays cordoned.
                    items:
                      description: One Job for each node.
                      properties:
                        cronJobRef:
                          description: >-
                            The CronJob whose jobTemplate is run. Suspend it, so that it does not also run
                            by its schedule. Its namespace must be in the chart's hooks.namespaces.
                          properties:
                            name:
                              description: The CronJob's name.
                              maxLength: 63
                              pattern: ^[a-z0-9][a-z0-9.-]*$
                              type: string
                            namespace:
                              description: The CronJob's namespace, in which the Jobs run.
                              maxLength: 63
                              pattern: ^[a-z0-9][a-z0-9-]*$
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        name:
                          description: Names the hook in the status, and begins the names of its Jobs.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                          type: string
                        timeout:
                          default: 10m
                          description: How long the Job may take, with its wait for a node and an image.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                            rule: >-
                              self != '' &&
                              self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                      required:
                      - cronJobRef
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: timeout must be at least 1s
                        rule: duration(self.timeout) >= duration('1s')
                    maxItems: 8
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  afterRelease:
                    description: >-
                      After the uncordon, however the node's turn ended. Undo here what beforeDrain
                      did.
                    items:
                      description: One Job for each node.
                      properties:
                        cronJobRef:
                          description: >-
                            The CronJob whose jobTemplate is run. Suspend it, so that it does not also run
                            by its schedule. Its namespace must be in the chart's hooks.namespaces.
                          properties:
                            name:
                              description: The CronJob's name.
                              maxLength: 63
                              pattern: ^[a-z0-9][a-z0-9.-]*$
                              type: string
                            namespace:
                              description: The CronJob's namespace, in which the Jobs run.
                              maxLength: 63
                              pattern: ^[a-z0-9][a-z0-9-]*$
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        name:
                          description: Names the hook in the status, and begins the names of its Jobs.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                          type: string
                        timeout:
                          default: 10m
                          description: How long the Job may take, with its wait for a node and an image.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                            rule: >-
                              self != '' &&
                              self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                      required:
                      - cronJobRef
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: timeout must be at least 1s
                        rule: duration(self.timeout) >= duration('1s')
                    maxItems: 8
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  beforeDrain:
                    description: After the cordon, before any pod is evicted.
                    items:
                      description: One Job for each node.
                      properties:
                        cronJobRef:
                          description: >-
                            The CronJob whose jobTemplate is run. Suspend it, so that it does not also run
                            by its schedule. Its namespace must be in the chart's hooks.namespaces.
                          properties:
                            name:
                              description: The CronJob's name.
                              maxLength: 63
                              pattern: ^[a-z0-9][a-z0-9.-]*$
                              type: string
                            namespace:
                              description: The CronJob's namespace, in which the Jobs run.
                              maxLength: 63
                              pattern: ^[a-z0-9][a-z0-9-]*$
                              type: string
                          required:
                          - name
                          - namespace
                          type: object
                        name:
                          description: Names the hook in the status, and begins the names of its Jobs.
                          maxLength: 63
                          pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                          type: string
                        timeout:
                          default: 10m
                          description: How long the Job may take, with its wait for a node and an image.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                            rule: >-
                              self != '' &&
                              self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                      required:
                      - cronJobRef
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: timeout must be at least 1s
                        rule: duration(self.timeout) >= duration('1s')
                    maxItems: 8
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                type: object
              nodeSelector:
                description: >-
                  Which nodes to upgrade, as a label selector. Absent selects all. A node with
                  the label osupgrade.dev/skip is left alone.
                nullable: true
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: no label can have this key; a key looks like site or example.com/site
                            rule: "!format.qualifiedName().validate(self).hasValue()"
                        operator:
                          description: In, NotIn, Exists or DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for In and NotIn.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 1000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                      - message: >-
                          NotIn with an empty value would match nearly everything; is a variable unset?
                          For nodes without a label, use DoesNotExist
                        rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                    maxItems: 64
                    nullable: true
                    type: array
                    x-kubernetes-validations:
                    - message: >-
                        an empty matchExpressions would match everything; give it a requirement, or
                        leave it out
                      rule: self.size() > 0
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      nullable: true
                      pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must all be present, with these values.
                    maxProperties: 64
                    nullable: true
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        an empty matchLabels would match everything; is a variable unset? Give it a
                        label, or leave it out
                      rule: self.size() > 0
                    - message: >-
                        a label in matchLabels has a blank value; is a variable unset? For a label
                        whose value is empty, write ''
                      rule: self.all(key, type(self[key]) == string)
                    - message: >-
                        matchLabels has a key that no label can have; a key looks like site or
                        example.com/site
                      rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                  rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                - message: >-
                    an empty selector would match everything; is a variable unset? Give it a label,
                    or leave the selector out
                  rule: dyn(self).size() > 0
              paused:
                default: false
                description: Start nothing new, and put nodes that have not begun to reboot back in service.
                type: boolean
              priority:
                default: 0
                description: "Which OSUpgrade gets a node that several select: the one with the highest priority. In a tie none of them moves the node."
                format: int32
                maximum: 2147483647.0
                minimum: -2147483648.0
                type: integer
              retryNonce:
                description: Change this to any new text to try failed, rejected and timed-out nodes again.
                maxLength: 128
                type: string
              rollbackFrom:
                description: >-
                  While this version is the target, each node that was moved to it goes back to
                  what it ran before, and no other node moves. `kubectl osupgrade rollback` sets it
                  where nodes differ.
                maxLength: 128
                type: string
              rollout:
                default:
                  delayBetweenNodes: 0s
                  maxFailures: 0
                  maxStaging: 10
                  maxStagingFailures: 10%
                  maxUnavailable: 1
                  onFailure: Halt
                  progressDeadline: 30m
                  stagingRetryInterval: 15m
                description: How many nodes go at a time, in which order, when, and what halts the rollout.
                properties:
                  delayBetweenNodes:
                    default: 0s
                    description: >-
                      How long a node keeps its place in maxUnavailable after it has rebooted and is
                      back in service. It does not hold nodes that go back to allowDowngradeTo.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  freezes:
                    description: Periods in which nothing starts, staging included.
                    items:
                      description: A period in which nothing starts.
                      properties:
                        end:
                          description: When it ends, as 2027-01-04T00:00:00Z.
                          format: date-time
                          type: string
                        name:
                          description: What the status calls it.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                          type: string
                        start:
                          description: When it starts, as 2026-12-20T00:00:00Z.
                          format: date-time
                          type: string
                      required:
                      - end
                      - name
                      - start
                      type: object
                      x-kubernetes-validations:
                      - message: a freeze must end after it starts
                        rule: self.start < self.end
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  gates:
                    description: >-
                      Prometheus queries, and expressions over objects, that must all pass before
                      each node is taken out of service, on the way back to allowDowngradeTo as well.
                    items:
                      description: "A condition for each node's turn: a Prometheus query, or an expression over objects."
                      properties:
                        expression:
                          description: >-
                            A CEL expression that must be true for each of the objects. It sees one as
                            `object`, and the Node whose turn it would be as `node`. One that cannot be evaluated
                            blocks.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        for:
                          default: 0s
                          description: >-
                            For how long the gate must have passed. For an expression this counts from when
                            the controller first saw it true, and starts again under a new leader.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                            rule: >-
                              self != '' &&
                              self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                        name:
                          description: What the status calls it.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                          type: string
                        object:
                          description: >-
                            The objects that expression is about. If there is none, the gate blocks. The
                            controller needs the right to read them, which the chart's gates.readRules gives.
                          properties:
                            apiVersion:
                              description: As in the object's manifest, such as ceph.rook.io/v1.
                              maxLength: 317
                              minLength: 1
                              type: string
                            kind:
                              description: As in the object's manifest, such as CephCluster. It may not be Secret.
                              maxLength: 63
                              minLength: 1
                              type: string
                            name:
                              description: The name of the one object.
                              maxLength: 253
                              minLength: 1
                              type: string
                            namespace:
                              description: >-
                                Where the objects are. A name needs it, if the kind has namespaces. Otherwise,
                                absent means all namespaces.
                              maxLength: 63
                              minLength: 1
                              type: string
                            selector:
                              description: The labels of the objects, as a label selector.
                              nullable: true
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    description: A requirement on one label.
                                    properties:
                                      key:
                                        description: The label's key.
                                        maxLength: 317
                                        minLength: 1
                                        type: string
                                        x-kubernetes-validations:
                                        - message: no label can have this key; a key looks like site or example.com/site
                                          rule: "!format.qualifiedName().validate(self).hasValue()"
                                      operator:
                                        description: In, NotIn, Exists or DoesNotExist.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: The values, for In and NotIn.
                                        items:
                                          maxLength: 63
                                          pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                          type: string
                                        maxItems: 1000
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - message: In and NotIn need values; Exists and DoesNotExist take none
                                      rule: >-
                                        (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                        0)
                                    - message: >-
                                        NotIn with an empty value would match nearly everything; is a variable unset?
                                        For nodes without a label, use DoesNotExist
                                      rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                                  maxItems: 64
                                  nullable: true
                                  type: array
                                  x-kubernetes-validations:
                                  - message: >-
                                      an empty matchExpressions would match everything; give it a requirement, or
                                      leave it out
                                    rule: self.size() > 0
                                matchLabels:
                                  additionalProperties:
                                    maxLength: 63
                                    nullable: true
                                    pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                    type: string
                                  description: Labels that must all be present, with these values.
                                  maxProperties: 64
                                  nullable: true
                                  type: object
                                  x-kubernetes-validations:
                                  - message: >-
                                      an empty matchLabels would match everything; is a variable unset? Give it a
                                      label, or leave it out
                                    rule: self.size() > 0
                                  - message: >-
                                      a label in matchLabels has a blank value; is a variable unset? For a label
                                      whose value is empty, write ''
                                    rule: self.all(key, type(self[key]) == string)
                                  - message: >-
                                      matchLabels has a key that no label can have; a key looks like site or
                                      example.com/site
                                    rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                              type: object
                              x-kubernetes-map-type: atomic
                              x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-validations:
                              - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                                rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                              - message: >-
                                  an empty selector would match everything; is a variable unset? Give it a label,
                                  or leave the selector out
                                rule: dyn(self).size() > 0
                          required:
                          - apiVersion
                          - kind
                          type: object
                          x-kubernetes-validations:
                          - message: give a name or a selector, not both
                            rule: "!(has(self.name) && has(self.selector))"
                        promQL:
                          description: >-
                            A query for the controller's Prometheus. It passes when its result is not
                            empty, so write one that returns nothing when there is no data. One that cannot be
                            evaluated, or is answered with warnings, blocks.
                          maxLength: 4096
                          minLength: 1
                          type: string
                        skipOnRollback:
                          default: false
                          description: >-
                            Let nodes that go back to allowDowngradeTo pass this gate. Set it on a gate
                            that the bad release itself would close, such as one on alerts.
                          type: boolean
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: a gate needs exactly one of promQL and object
                        rule: has(self.promQL) != has(self.object)
                      - message: object and expression go together
                        rule: has(self.object) == has(self.expression)
                    maxItems: 16
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  groups:
                    description: >-
                      Sets of nodes that are rebooted in this order. A node is in the first that
                      matches. Control-plane nodes in none form a first group, "control-plane"; the other
                      nodes a last one, "default". A group with no nodes holds up those after it.
                    items:
                      description: A set of nodes that is rebooted before those of later groups.
                      properties:
                        checks:
                          description: >-
                            Prometheus queries, and expressions over objects, that must hold throughout
                            each node's soak. One that has no data, or cannot be evaluated, makes the soak last
                            until it passes.
                          items:
                            description: "A condition for each node's soak: a pair of Prometheus queries, or an expression over objects."
                            properties:
                              expression:
                                description: >-
                                  A CEL expression that must be true for each of the objects. It sees one as
                                  `object`, and the soaking Node as `node`. If it is false for all of `for`, the node
                                  fails.
                                maxLength: 4096
                                minLength: 1
                                type: string
                              failWhen:
                                description: A query like promQL. If it returns something for all of `for`, the node fails.
                                maxLength: 4096
                                minLength: 1
                                type: string
                              for:
                                default: 0s
                                description: >-
                                  For how long failWhen must return something, or expression be false, before the
                                  node fails. Time before the node's release does not count.
                                maxLength: 32
                                type: string
                                x-kubernetes-validations:
                                - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                                  rule: >-
                                    self != '' &&
                                    self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                              name:
                                description: What the status calls it.
                                maxLength: 63
                                pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                                type: string
                              object:
                                description: >-
                                  The objects that expression is about. The soak does not end while there is
                                  none. The controller needs the right to read them, which the chart's gates.readRules
                                  gives.
                                properties:
                                  apiVersion:
                                    description: As in the object's manifest, such as ceph.rook.io/v1.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                  kind:
                                    description: As in the object's manifest, such as CephCluster. It may not be Secret.
                                    maxLength: 63
                                    minLength: 1
                                    type: string
                                  name:
                                    description: The name of the one object.
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                  namespace:
                                    description: >-
                                      Where the objects are. A name needs it, if the kind has namespaces. Otherwise,
                                      absent means all namespaces.
                                    maxLength: 63
                                    minLength: 1
                                    type: string
                                  selector:
                                    description: The labels of the objects, as a label selector.
                                    nullable: true
                                    properties:
                                      matchExpressions:
                                        description: Requirements that must all hold.
                                        items:
                                          description: A requirement on one label.
                                          properties:
                                            key:
                                              description: The label's key.
                                              maxLength: 317
                                              minLength: 1
                                              type: string
                                              x-kubernetes-validations:
                                              - message: no label can have this key; a key looks like site or example.com/site
                                                rule: "!format.qualifiedName().validate(self).hasValue()"
                                            operator:
                                              description: In, NotIn, Exists or DoesNotExist.
                                              enum:
                                              - In
                                              - NotIn
                                              - Exists
                                              - DoesNotExist
                                              type: string
                                            values:
                                              description: The values, for In and NotIn.
                                              items:
                                                maxLength: 63
                                                pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                                type: string
                                              maxItems: 1000
                                              type: array
                                          required:
                                          - key
                                          - operator
                                          type: object
                                          x-kubernetes-validations:
                                          - message: In and NotIn need values; Exists and DoesNotExist take none
                                            rule: >-
                                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                              0)
                                          - message: >-
                                              NotIn with an empty value would match nearly everything; is a variable unset?
                                              For nodes without a label, use DoesNotExist
                                            rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                                        maxItems: 8
                                        nullable: true
                                        type: array
                                        x-kubernetes-validations:
                                        - message: >-
                                            an empty matchExpressions would match everything; give it a requirement, or
                                            leave it out
                                          rule: self.size() > 0
                                      matchLabels:
                                        additionalProperties:
                                          maxLength: 63
                                          nullable: true
                                          pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                          type: string
                                        description: Labels that must all be present, with these values.
                                        maxProperties: 64
                                        nullable: true
                                        type: object
                                        x-kubernetes-validations:
                                        - message: >-
                                            an empty matchLabels would match everything; is a variable unset? Give it a
                                            label, or leave it out
                                          rule: self.size() > 0
                                        - message: >-
                                            a label in matchLabels has a blank value; is a variable unset? For a label
                                            whose value is empty, write ''
                                          rule: self.all(key, type(self[key]) == string)
                                        - message: >-
                                            matchLabels has a key that no label can have; a key looks like site or
                                            example.com/site
                                          rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                                    type: object
                                    x-kubernetes-map-type: atomic
                                    x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-validations:
                                    - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                                      rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                                    - message: >-
                                        an empty selector would match everything; is a variable unset? Give it a label,
                                        or leave the selector out
                                      rule: dyn(self).size() > 0
                                required:
                                - apiVersion
                                - kind
                                type: object
                                x-kubernetes-validations:
                                - message: give a name or a selector, not both
                                  rule: "!(has(self.name) && has(self.selector))"
                              promQL:
                                description: >-
                                  A query for the controller's Prometheus, in which $node is the node's name. The
                                  soak does not end while it returns nothing. It never fails the node.
                                maxLength: 4096
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                            x-kubernetes-validations:
                            - message: a check needs exactly one of promQL and object
                              rule: has(self.promQL) != has(self.object)
                            - message: object and expression go together
                              rule: has(self.object) == has(self.expression)
                            - message: failWhen goes with promQL, which shows that there is data
                              rule: has(self.promQL) || !has(self.failWhen)
                          maxItems: 8
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                        maxUnavailable:
                          description: "How many of this group's nodes may be out of service at once: a number or a percentage. rollout.maxUnavailable holds as well."
                          maximum: 1000000.0
                          minimum: 0.0
                          pattern: ^(100|[1-9]?[0-9])%$
                          x-kubernetes-int-or-string: true
                        name:
                          description: >-
                            What the status and approvals call it. A group named "control-plane" or
                            "default" also takes the nodes of that implicit group.
                          maxLength: 63
                          pattern: ^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$
                          type: string
                        nodeSelector:
                          description: >-
                            Which of the upgrade's nodes are in it, as a label selector. Absent selects all
                            that no earlier group has.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                description: A requirement on one label.
                                properties:
                                  key:
                                    description: The label's key.
                                    maxLength: 317
                                    minLength: 1
                                    type: string
                                    x-kubernetes-validations:
                                    - message: no label can have this key; a key looks like site or example.com/site
                                      rule: "!format.qualifiedName().validate(self).hasValue()"
                                  operator:
                                    description: In, NotIn, Exists or DoesNotExist.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: The values, for In and NotIn.
                                    items:
                                      maxLength: 63
                                      pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                      type: string
                                    maxItems: 1000
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: In and NotIn need values; Exists and DoesNotExist take none
                                  rule: >-
                                    (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                    0)
                                - message: >-
                                    NotIn with an empty value would match nearly everything; is a variable unset?
                                    For nodes without a label, use DoesNotExist
                                  rule: self.operator != 'NotIn' || !has(self.values) || !('' in self.values)
                              maxItems: 64
                              nullable: true
                              type: array
                              x-kubernetes-validations:
                              - message: >-
                                  an empty matchExpressions would match everything; give it a requirement, or
                                  leave it out
                                rule: self.size() > 0
                            matchLabels:
                              additionalProperties:
                                maxLength: 63
                                nullable: true
                                pattern: ^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$
                                type: string
                              description: Labels that must all be present, with these values.
                              maxProperties: 64
                              nullable: true
                              type: object
                              x-kubernetes-validations:
                              - message: >-
                                  an empty matchLabels would match everything; is a variable unset? Give it a
                                  label, or leave it out
                                rule: self.size() > 0
                              - message: >-
                                  a label in matchLabels has a blank value; is a variable unset? For a label
                                  whose value is empty, write ''
                                rule: self.all(key, type(self[key]) == string)
                              - message: >-
                                  matchLabels has a key that no label can have; a key looks like site or
                                  example.com/site
                                rule: self.all(key, !format.qualifiedName().validate(key).hasValue())
                          type: object
                          x-kubernetes-map-type: atomic
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: "a label selector has only matchLabels and matchExpressions, and neither may be blank: write {matchLabels: {key: value}}"
                            rule: "dyn(self).size() == (has(self.matchLabels) ? 1 : 0) + (has(self.matchExpressions) ? 1 : 0)"
                          - message: >-
                              an empty selector would match everything; is a variable unset? Give it a label,
                              or leave the selector out
                            rule: dyn(self).size() > 0
                        requireApproval:
                          default: false
                          description: >-
                            Reboot no node of this group until spec.approvals names the target version for
                            it.
                          type: boolean
                        soak:
                          default: 0s
                          description: >-
                            How long each upgraded node must stay Ready before it counts as done, and so
                            before the next group starts. One that does not counts as failed.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                            rule: >-
                              self != '' &&
                              self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: maxUnavailable must be at least 1
                        rule: "!has(self.maxUnavailable) || (type(self.maxUnavailable) == int ? self.maxUnavailable != 0 : self.maxUnavailable != '0%')"
                      - message: checks run during the soak, so give the group a soak, such as 10m
                        rule: "!has(self.checks) || size(self.checks) == 0 || duration(self.soak) > duration('0s')"
                    maxItems: 32
                    type: array
                    x-kubernetes-validations:
                    - message: each group needs a name of its own
                      rule: self.all(a, self.exists_one(b, a.name == b.name))
                  maxFailures:
                    default: 0
                    description: "Halt when more nodes than this have failed after they were cordoned: a number, or a percentage, rounded down."
                    maximum: 1000000.0
                    minimum: 0.0
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  maxStaging:
                    default: 10
                    description: >-
                      How many nodes may download and write their image at once. They keep serving
                      meanwhile.
                    format: int64
                    maximum: 1000000.0
                    minimum: 1.0
                    type: integer
                  maxStagingFailures:
                    default: 10%
                    description: "Halt when more nodes than this have failed without being disturbed, as by a wrong checksum: a number, or a percentage, rounded up."
                    maximum: 1000000.0
                    minimum: 0.0
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    default: 1
                    description: "How many selected nodes may be out of service at once, whatever the cause: a number, or a percentage, rounded down and at least 1. Control-plane nodes always go one at a time."
                    maximum: 1000000.0
                    minimum: 0.0
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  onFailure:
                    default: Halt
                    description: "What happens when more than maxFailures nodes have failed after trying the new image. Halt: nothing more. Rollback: each node that this rollout moved goes back to what it ran before."
                    enum:
                    - Halt
                    - Rollback
                    type: string
                  progressDeadline:
                    default: 30m
                    description: >-
                      How long a node may show no progress before it counts as timed out. Time spent
                      waiting for its turn does not count.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  siteKey:
                    description: >-
                      A node label. Of the nodes with the same value, one downloads the image, and
                      the others get it from that one. It needs agents that serve their peers, and an
                      image with an index.
                    maxLength: 317
                    type: string
                  stagingRetryInterval:
                    default: 15m
                    description: >-
                      How long a node that could not get its image waits before it tries again. It
                      does not count as failed meanwhile. With 0s it fails instead. A wrong checksum or
                      signature always fails.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration in hours, minutes and seconds, such as 90s or 1h30m
                      rule: >-
                        self != '' &&
                        self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,8}s)?([0-9]{1,8}ms)?$')
                  topologyKey:
                    description: >-
                      A node label, such as topology.kubernetes.io/zone. If set, only nodes with the
                      same value are out of service together.
                    maxLength: 317
                    type: string
                  windows:
                    description: >-
                      When nodes may be drained and rebooted. None means always. Staging goes on
                      outside them.
                    items:
                      description: A time of the week or of the month in which nodes may be drained and rebooted.
                      properties:
                        days:
                          description: The days on which the window opens, Mon to Sun. None means every day.
                          items:
                            description: A day of the week.
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          type: array
                        end:
                          description: >-
                            When it closes, as "04:00", in quotes. A time that is not after start is on the
                            next day.
                          maxLength: 5
                          pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                          type: string
                        start:
                          description: When it opens, as "22:00", in quotes.
                          maxLength: 5
                          pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        timeZone:
                          default: UTC
                          description: The time zone of start and end, by its IANA name, such as Europe/Berlin.
                          maxLength: 64
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: must be an IANA time zone, such as Europe/Berlin
                            rule: timestamp(0).getHours(self) >= 0
                        weeksOfMonth:
                          description: "Which of those days in each month: 1 to 5, or -1 for the last. With days [Tue], [2] is the second Tuesday. None means every week."
                          items:
                            format: int32
                            type: integer
                          maxItems: 6
                          type: array
                          x-kubernetes-validations:
                          - message: a week of the month is 1 to 5, or -1 for the last
                            rule: self.all(week, week == -1 || week >= 1 && week <= 5)
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 32
                    type: array
                type: object
                x-kubernetes-validations:
                - message: "maxUnavailable must be at least 1; to stop the rollout, set paused: true"
                  rule: "type(self.maxUnavailable) == int ? self.maxUnavailable != 0 : self.maxUnavailable != '0%'"
                - message: progressDeadline must be at least 1s
                  rule: duration(self.progressDeadline) >= duration('1s')
                - message: stagingRetryInterval must be at least 1s, or 0s for never
                  rule: >-
                    duration(self.stagingRetryInterval) == duration('0s') ||
                    duration(self.stagingRetryInterval) >= duration('1s')
              skipGatesOnRollbackTo:
                description: >-
                  While this version is the target, nodes that go back pass every gate. `kubectl
                  osupgrade rollback --skip-gates` sets it.
                maxLength: 128
                type: string
              urgent:
                description: >-
                  While this version is the target, no window or freeze holds the rollout. The
                  budget, groups, approvals, gates and hooks still do. `kubectl osupgrade start
                  --urgent` sets it.
                properties:
                  reason:
                    description: >-
                      Why it cannot wait, such as the name of a vulnerability. It is kept in
                      status.version.history.
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: say why this version is urgent
                      rule: self.trim() != ''
                  version:
                    description: The version. Once another one is the target, windows and freezes hold again.
                    maxLength: 128
                    minLength: 1
                    type: string
                required:
                - reason
                - version
                type: object
            required:
            - catalog
            type: object
            x-kubernetes-validations:
            - message: set exactly one of desiredVersion and channel
              rule: >-
                (has(self.desiredVersion) && self.desiredVersion != '') != (has(self.channel)
                && self.channel != '')
          status:
            default:
              observedGeneration: -1
            description: How far the upgrade has come, and what it waits for.
            properties:
              blockedVersions:
                description: The versions that the catalog blocks and that nodes still run; the newest 20.
                items:
                  description: A version that the catalog blocks.
                  properties:
                    nodes:
                      description: How many nodes run it.
                      format: int64
                      minimum: 0.0
                      type: integer
                    version:
                      description: The version.
                      type: string
                  required:
                  - nodes
                  - version
                  type: object
                type: array
              conditions:
                description: >-
                  Progressing, Completed, Failing, ReleaseAccepted, Upgradeable and Available;
                  and, while they are true, Reconciling and Stalled.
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
              disrupted:
                description: The nodes that this upgrade has out of service now; the first 100.
                items:
                  description: A node that is out of service for its upgrade.
                  properties:
                    message:
                      description: What the step waits for.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    since:
                      description: When the step began.
                      format: date-time
                      type: string
                    step:
                      description: "Draining, Rebooting, or Settling: coming back into service."
                      enum:
                      - Draining
                      - Rebooting
                      - Settling
                      type: string
                  required:
                  - node
                  - step
                  type: object
                type: array
              failures:
                description: The first 20 nodes that failed, were rejected or timed out.
                items:
                  description: Why a node did not reach the target.
                  properties:
                    message:
                      description: The cause in full.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                    reason:
                      description: The cause in one word, to look up in the troubleshooting guide.
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  type: object
                type: array
              groups:
                description: The groups, in the order in which they reboot.
                items:
                  description: How far one group has come.
                  properties:
                    conditions:
                      description: "Progressing: true until every configured node of the group is done."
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
                    lastAppliedVersion:
                      description: The last version whose rollout to the group came to its end.
                      type: string
                    lastKnownGoodVersion:
                      description: The last version that every node of the group completed.
                      type: string
                    name:
                      description: The group's name.
                      type: string
                    needsApproval:
                      description: >-
                        True while it is this group's turn, and spec.approvals does not have the target
                        for it.
                      type: boolean
                    nodes:
                      description: Its nodes, counted by state.
                      properties:
                        awaitingImage:
                          description: Of the pending nodes, those that could not get their image, and will try again.
                          format: int64
                          minimum: 0.0
                          type: integer
                        configured:
                          description: "Selected less skipped: the sum of pending, progressing, done, failed and timedOut."
                          format: int64
                          minimum: 0.0
                          type: integer
                        done:
                          description: Nodes that run the target and are back in service.
                          format: int64
                          minimum: 0.0
                          type: integer
                        failed:
                          description: Nodes that failed or rejected the upgrade.
                          format: int64
                          minimum: 0.0
                          type: integer
                        pending:
                          description: Nodes that have not started.
                          format: int64
                          minimum: 0.0
                          type: integer
                        progressing:
                          description: Nodes between the start of their download and the end of their soak.
                          format: int64
                          minimum: 0.0
                          type: integer
                        selected:
                          description: Nodes that the selector matches.
                          format: int64
                          minimum: 0.0
                          type: integer
                        skipped:
                          description: "Selected nodes that are left alone: labelled osupgrade.dev/skip, given to another OSUpgrade, or on a later version."
                          format: int64
                          minimum: 0.0
                          type: integer
                        staged:
                          description: >-
                            Of the progressing nodes, those with a verified image that wait for their turn
                            to reboot.
                          format: int64
                          minimum: 0.0
                          type: integer
                        timedOut:
                          description: Nodes that showed no progress for rollout.progressDeadline.
                          format: int64
                          minimum: 0.0
                          type: integer
                      type: object
                  type: object
                type: array
              lastKnownGoodVersion:
                description: The last version that every node completed.
                type: string
              message:
                description: One line that says why it is in this phase.
                type: string
              nodes:
                description: The selected nodes, counted by state.
                properties:
                  awaitingImage:
                    description: Of the pending nodes, those that could not get their image, and will try again.
                    format: int64
                    minimum: 0.0
                    type: integer
                  configured:
                    description: "Selected less skipped: the sum of pending, progressing, done, failed and timedOut."
                    format: int64
                    minimum: 0.0
                    type: integer
                  done:
                    description: Nodes that run the target and are back in service.
                    format: int64
                    minimum: 0.0
                    type: integer
                  failed:
                    description: Nodes that failed or rejected the upgrade.
                    format: int64
                    minimum: 0.0
                    type: integer
                  pending:
                    description: Nodes that have not started.
                    format: int64
                    minimum: 0.0
                    type: integer
                  progressing:
                    description: Nodes between the start of their download and the end of their soak.
                    format: int64
                    minimum: 0.0
                    type: integer
                  selected:
                    description: Nodes that the selector matches.
                    format: int64
                    minimum: 0.0
                    type: integer
                  skipped:
                    description: "Selected nodes that are left alone: labelled osupgrade.dev/skip, given to another OSUpgrade, or on a later version."
                    format: int64
                    minimum: 0.0
                    type: integer
                  staged:
                    description: >-
                      Of the progressing nodes, those with a verified image that wait for their turn
                      to reboot.
                    format: int64
                    minimum: 0.0
                    type: integer
                  timedOut:
                    description: Nodes that showed no progress for rollout.progressDeadline.
                    format: int64
                    minimum: 0.0
                    type: integer
                type: object
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes; -1 until the controller
                  has seen it.
                format: int64
                type: integer
              phase:
                description: "Pending: nothing can start yet. Progressing: some node is at work. Waiting: for what message names. Paused. Halted: until you act. Completed."
                enum:
                - Pending
                - Progressing
                - Waiting
                - Paused
                - Halted
                - Completed
                type: string
              rollback:
                description: >-
                  Present once rollout.onFailure has begun to take nodes back, until the target
                  or retryNonce changes.
                properties:
                  from:
                    description: The target that failed.
                    type: string
                  message:
                    description: That node, and the cause in full.
                    type: string
                  reason:
                    description: Why the first node failed, in one word.
                    type: string
                  retryNonce:
                    description: >-
                      spec.retryNonce at that time. Another one ends the rollback, and tries the
                      target again.
                    type: string
                  since:
                    description: When it was decided.
                    format: date-time
                    type: string
                  to:
                    description: The version that nodes go back to. It is empty if that differs by node.
                    type: string
                type: object
              skipped:
                description: The first 100 selected nodes that are left alone, and why.
                items:
                  description: A selected node that is left alone.
                  properties:
                    message:
                      description: Why it is left alone.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                  required:
                  - message
                  - node
                  type: object
                type: array
              staleCatalog:
                description: >-
                  Present while the catalog's url is down, and a copy serves in its place under
                  maxStale.
                properties:
                  expiryTime:
                    description: When it will be older than maxStale.
                    format: date-time
                    type: string
                  readTime:
                    description: When the url is last known to have served it.
                    format: date-time
                    type: string
                required:
                - expiryTime
                - readTime
                type: object
              summary:
                description: Done nodes out of configured ones, as 3/5.
                type: string
              version:
                description: The target, the way there, and the versions before and after it.
                properties:
                  availableUpdates:
                    description: >-
                      Later versions in the catalog with no unaccepted risk for these nodes; the
                      newest 20.
                    items:
                      type: string
                    type: array
                  conditionalUpdates:
                    description: >-
                      The target and later versions that are held until spec.acceptRisks names their
                      risks.
                    items:
                      description: A version with risks that apply to the selected nodes.
                      properties:
                        risks:
                          description: Its risks that spec.acceptRisks does not name.
                          items:
                            description: A known problem of an image, from the catalog.
                            properties:
                              message:
                                description: What may go wrong.
                                type: string
                              name:
                                description: The name to put in spec.acceptRisks.
                                type: string
                              url:
                                description: Where to read more.
                                type: string
                            required:
                            - name
                            type: object
                          type: array
                        version:
                          description: The version.
                          type: string
                      required:
                      - risks
                      - version
                      type: object
                    type: array
                  desired:
                    description: "The target: desiredVersion, or where the channel stands."
                    type: string
                  history:
                    description: The last 20 targets, newest first.
                    items:
                      description: A version that was the target.
                      properties:
                        alreadyAtVersion:
                          description: >-
                            True if every node already ran it when it became the target, so that none was
                            upgraded.
                          type: boolean
                        channel:
                          description: The channel that led to it, if the OSUpgrade followed one.
                          type: string
                        completionTime:
                          description: When every node had reached it, or another target replaced it.
                          format: date-time
                          type: string
                        from:
                          description: The other versions that nodes ran when it became the target; the newest 5.
                          items:
                            type: string
                          type: array
                        rollback:
                          description: True if nodes went back to it from a later version.
                          type: boolean
                        rolledBack:
                          description: Present if nodes were later taken back from it.
                          properties:
                            retryNonces:
                              description: >-
                                The values that spec.retryNonce had meanwhile. While it has one of them, no
                                approval of the version counts.
                              items:
                                type: string
                              type: array
                          type: object
                        setBy:
                          description: >-
                            The field manager that had set desiredVersion or channel, such as
                            kustomize-controller.
                          type: string
                        startedTime:
                          description: When it became the target.
                          format: date-time
                          type: string
                        state:
                          description: Completed if every node reached it, else Partial.
                          enum:
                          - Partial
                          - Completed
                          type: string
                        urgentReason:
                          description: The reason in spec.urgent, if that named this version while it was the target.
                          type: string
                        version:
                          description: The version.
                          type: string
                      required:
                      - state
                      - version
                      type: object
                    type: array
                  path:
                    description: >-
                      The versions that nodes have yet to go through, in order; the last is the
                      target.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        required:
        - spec
        title: OSUpgrade
        type: object
    served: true
    storage: true
    subresources:
      status: {}
