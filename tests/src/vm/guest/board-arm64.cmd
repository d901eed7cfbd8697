# As board.cmd, for QEMU's arm64 board. That one stores its environment in flash, for which Debian's
# kernel has no driver. The example script's own `booti` starts the kernel.
nvme scan
nvme read 0x50000000 0x800 0x20
setenv slot_save 'env export -c -s 0x4000 0x50000000 && nvme write 0x50000000 0x800 0x20'
env import -c 0x50000000 0x4000
setenv devtype nvme
setenv devnum 0
load nvme 0:2 0x50100000 boot.scr
source 0x50100000
