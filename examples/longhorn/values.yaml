gates:
  readRules:
    - {apiGroups: [longhorn.io], resources: [volumes, nodes]}
