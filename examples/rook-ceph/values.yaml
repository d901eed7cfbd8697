gates:
  readRules:
    - {apiGroups: [ceph.rook.io], resources: [cephclusters]}
hooks:
  namespaces: [rook-ceph]
