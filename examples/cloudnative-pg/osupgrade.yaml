# Give the chart what values.yaml has.
#
# CloudNativePG moves a primary off a cordoned node by itself, so no hook is needed. A database with one
# instance cannot switch over, and its PodDisruptionBudget blocks the drain of its node.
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
      # Every database in every namespace, unless it is hibernating.
      - name: postgres
        object: {apiVersion: postgresql.cnpg.io/v1, kind: Cluster}
        expression: >-
          object.metadata.?annotations[?"cnpg.io/hibernation"].orValue("") == "on" ||
          (object.status.phase == "Cluster in healthy state" &&
           object.status.?readyInstances.orValue(0) >= object.spec.instances &&
           object.status.currentPrimary == object.status.targetPrimary)
        for: 1m
