apiVersion: v2
name: osupgrade
description: Upgrades the operating system of a cluster's nodes by whole image, into A/B slots
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.32.0-0"
keywords: [operating-system, upgrade, bare-metal, edge]
annotations:
  artifacthub.io/license: Apache-2.0
