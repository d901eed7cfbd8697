# The guard reads this file, and its keys replace those that the chart gives the agent.
slots:
  a: {root: /dev/disk/by-partlabel/rootfs_a}
  b: {root: /dev/disk/by-partlabel/rootfs_b}
bootloader:
  grub: {env: /boot/loader/grub/grubenv}
