gates:
  readRules:
    - {apiGroups: [postgresql.cnpg.io], resources: [clusters]}
