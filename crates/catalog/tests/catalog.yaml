channels:
  stable: 1.10
blocked: [1.9]
images:
  - version: 1.1
    url: https://images.example.com/os-1.1.img.zst
    checksum: sha256:abababababababababababababababababababababababababababababababab
  - version: 1.10
    url: oci://registry.example.com/os:1.10
    checksum: sha256:cdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcd
    arch: arm64
    variant: rock5b
    size: 1073741824
    signature: MEUCIQ==
    minVersion: 1.1
    kubernetesVersion: v1.35.3+k3s2
    risks:
      - name: NicRename
        message: The second port gets a new name.
        nodeSelector:
          matchLabels: {nic: igc}
          matchExpressions:
            - {key: site, operator: NotIn, values: [lab]}
    index:
      url: https://images.example.com/1.10.index
      checksum: sha256:efefefefefefefefefefefefefefefefefefefefefefefefefefefefefefefef
      signature: MEQCIA==
