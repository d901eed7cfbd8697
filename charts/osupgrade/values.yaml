image:
  # -- Where osupgrade-controller and osupgrade-agent are. "localhost" is their name once the
  # archives have been imported into a node's container runtime.
  registry: localhost
  # -- Default: the chart's appVersion.
  tag: ""
  # -- Pins each image by its digest, such as sha256:9f86….
  digest: {controller: "", agent: ""}
  pullPolicy: IfNotPresent
# -- Such as [{name: my-registry}].
imagePullSecrets: []

crds:
  # -- Install the CRDs, and update them on upgrade. An uninstall keeps them.
  install: true

# -- text or json.
logFormat: text
# -- A RUST_LOG filter.
logLevel: info

# For catalogs, images and the webhook. The API server is always reached directly.
proxy:
  http: ""
  https: ""
  noProxy: []
# -- PEM certificates to trust for catalogs, images and the webhook, besides the public ones.
caBundle: ""

gates:
  # -- What gates on objects may get and list, such as
  # [{apiGroups: [ceph.rook.io], resources: [cephclusters]}].
  readRules: []

controller:
  replicas: 2
  # -- The Prometheus that rollout gates query.
  prometheusUrl: ""
  # -- A Secret in this namespace for that Prometheus. It has the key token, or username and
  # password, and may have headers, with a line such as "X-Scope-OrgID: edge" for each.
  prometheusSecret: ""
  # -- A Secret in this namespace. The URL in its key "url" is told when a rollout starts, needs
  # approval, halts or completes.
  webhookSecret: ""
  port: 8080
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    # In a cluster of one node, only the controller can lift the cordon that would keep it out.
    - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
    # Leave a dead node after 30 seconds, not five minutes.
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

agent:
  # -- The agent's configuration, less hostRoot. /etc/osupgrade/agent.yaml on a node is read on
  # top of it. A node that gets no slots from either idles, and says so.
  config: {}
  #   slots:
  #     a: {root: /dev/disk/by-partlabel/rootfs_a}
  #     b: {root: /dev/disk/by-partlabel/rootfs_b}
  #   bootloader:
  #     grub: {env: /boot/grub/grubenv}
  #   trustedKeys: []
  # -- A kubernetes.io/dockerconfigjson Secret with credentials for image servers and registries.
  credentialsSecret: ""
  peers:
    # -- Let the nodes of a site share one download. The OSUpgrade needs spec.rollout.siteKey too.
    enabled: false
    port: 9848
    # -- A Secret with the key "token". By default, the chart makes one.
    tokenSecret: ""
  # -- The node's directory that the agent takes as its hostRoot. It must be on a shared mount;
  # without systemd, run `mount --make-rshared /` at boot.
  hostPath: /
  # -- On the host's network, the agent starts even if a new image breaks the pod network.
  hostNetwork: true
  port: 9847
  # -- Serve the port on every interface, for a Prometheus that you set up yourself. It tells the
  # OS version to anyone. monitoring.podMonitors does the same; with neither, it is on loopback.
  exposeMetrics: false
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 5m, memory: 32Mi}
    # A decoder may take 128 MiB.
    limits: {memory: 256Mi}
  nodeSelector:
    kubernetes.io/os: linux
  affinity: {}
  tolerations:
    - {operator: Exists}
  podAnnotations: {}
  podLabels: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

hooks:
  # -- The namespaces whose CronJobs an OSUpgrade may run as hooks. They must exist. Whoever can
  # write an OSUpgrade can then start any CronJob there.
  namespaces: []

monitoring:
  # -- Needs the Prometheus operator. Labels are for its podMonitorSelector.
  podMonitors: {enabled: false, labels: {}}
  # -- Needs the Prometheus operator. Labels are for its ruleSelector.
  alerts: {enabled: false, labels: {}}
  # -- A ConfigMap for Grafana's sidecar.
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
