# The numbers are those of /usr/lib/repart.d, on the disk that the system runs from.
slots:
  a: {usr-verity-sig: {partition: 2}, usr-verity: {partition: 3}, usr: {partition: 4}}
  b: {usr-verity-sig: {partition: 5}, usr-verity: {partition: 6}, usr: {partition: 7}}
bootloader:
  systemdBoot: {esp: /boot}
