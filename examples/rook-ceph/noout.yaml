# The template of both hooks. While a host has the flag noout, Ceph does not start to copy the data of
# its OSDs elsewhere, however long the reboot takes.
#
# With disruptionManagement.managePodBudgets, Rook itself sets and clears noout for a failure domain
# that is being drained, and may clear this flag too. The hooks are for clusters without that.
# They also do nothing for portable OSDs on PersistentVolumeClaims, whose host in Ceph is not a node.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: noout
  namespace: rook-ceph
spec:
  # It never runs by its schedule.
  suspend: true
  schedule: "@yearly"
  jobTemplate:
    spec:
      backoffLimit: 3
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          containers:
            - name: ceph
              # Use the version of your Rook operator.
              image: docker.io/rook/ceph:v1.20.6
              command:
                - bash
                - -euc
                - |
                  # This writes /etc/ceph from the volumes below.
                  toolbox.sh --skip-watch

                  # Rook names a host by the Node's label kubernetes.io/hostname, with dashes for dots.
                  # This takes that label to be the Node's name.
                  host=${OSUPGRADE_NODE//./-}
                  crush=$(ceph osd crush dump --format json)
                  if [[ $crush != *"\"name\":\"$host\""* ]]; then
                    echo "Ceph has no host $host, so there is nothing to do"
                  elif [[ -v OSUPGRADE_OUTCOME ]]; then
                    # Only afterRelease has an outcome.
                    ceph osd unset-group noout "$host"
                  else
                    ceph osd set-group noout "$host"
                  fi
              env:
                - name: ROOK_CEPH_USERNAME
                  valueFrom: {secretKeyRef: {name: rook-ceph-mon, key: ceph-username}}
              volumeMounts:
                - {name: config, mountPath: /etc/ceph}
                - {name: monitors, mountPath: /etc/rook, readOnly: true}
                - {name: keyring, mountPath: /var/lib/rook-ceph-mon, readOnly: true}
                - {name: overrides, mountPath: /etc/rook-config-override, readOnly: true}
          volumes:
            - {name: config, emptyDir: {}}
            - name: monitors
              configMap: {name: rook-ceph-mon-endpoints, items: [{key: data, path: mon-endpoints}]}
            - name: keyring
              secret: {secretName: rook-ceph-mon, items: [{key: ceph-secret, path: secret.keyring}]}
            - name: overrides
              configMap: {name: rook-config-override, optional: true}
