gates:
  readRules:
    - {apiGroups: [ceph.rook.io], resources: [cephclusters]}
    - {apiGroups: [apps], resources: [deployments]}
hooks:
  namespaces: [rook-ceph]
