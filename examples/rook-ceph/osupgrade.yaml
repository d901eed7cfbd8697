# Apply noout.yaml first, and give the chart what values.yaml has.
apiVersion: osupgrade.dev/v1alpha1
kind: OSUpgrade
metadata:
  name: fleet
spec:
  desiredVersion: v1.35.4
  catalog:
    url: https://images.example.com/catalog.yaml
  hooks:
    beforeDrain:
      - {name: set-noout, cronJobRef: {namespace: rook-ceph, name: noout}, timeout: 5m}
    afterRelease:
      - {name: unset-noout, cronJobRef: {namespace: rook-ceph, name: noout}, timeout: 5m}
  rollout:
    maxUnavailable: 1
    # Rook asks Ceph once a minute. Any sooner, the status could be from before the last reboot.
    delayBetweenNodes: 2m
    gates:
      - name: ceph
        object: {apiVersion: ceph.rook.io/v1, kind: CephCluster, namespace: rook-ceph, name: rook-ceph}
        # Any warning holds the rollout. To go on despite one, mute it with `ceph health mute`.
        expression: object.status.ceph.health == "HEALTH_OK"
        for: 2m
      # While the operator is down, the status above stays as it was.
      - name: rook
        object: {apiVersion: apps/v1, kind: Deployment, namespace: rook-ceph, name: rook-ceph-operator}
        expression: has(object.status.availableReplicas) && object.status.availableReplicas > 0
        for: 2m
