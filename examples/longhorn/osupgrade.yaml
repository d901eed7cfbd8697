# Give the chart what values.yaml has.
apiVersion: osupgrade.dev/v1alpha1
kind: OSUpgrade
metadata:
  name: fleet
spec:
  desiredVersion: v1.35.4
  catalog:
    url: https://images.example.com/catalog.yaml
  rollout:
    maxUnavailable: 1
    gates:
      # A volume is degraded until the replica on the last node has been rebuilt. Longhorn does not know
      # the health of a detached one. With no volume at all, nothing matches and the gate blocks.
      - name: longhorn-volumes
        object: {apiVersion: longhorn.io/v1beta2, kind: Volume, namespace: longhorn-system}
        expression: >-
          object.status.robustness == "healthy" ||
          (object.status.state == "detached" && object.status.robustness != "faulted")
        for: 30s
      # This also covers the replicas of detached volumes. The node that is not ready may itself go.
      - name: longhorn-nodes
        object: {apiVersion: longhorn.io/v1beta2, kind: Node, namespace: longhorn-system}
        expression: >-
          object.metadata.name == node.metadata.name ||
          object.status.conditions.exists(c, c.type == "Ready" && c.status == "True")
